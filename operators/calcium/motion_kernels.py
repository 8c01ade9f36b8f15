"""The passes over a frame that motion correction makes."""

import math

import numpy as np

from ..kernels import Floats, Image, OutImage, helper, kernel


@kernel
def level_and_noise(image: Image) -> tuple[float, float]:
    """The mean, and the pixel noise judged from the row above. NaN if any pixel is not finite."""
    total, squares = 0.0, 0.0
    for y in range(image.shape[0]):
        row, above = image[y], image[abs(y - 1)]
        row_total, row_squares = np.float32(0), np.float32(0)
        for x in range(len(row)):
            step = row[x] - above[x]
            row_total += row[x]
            row_squares += step * step
        total += float(row_total)
        squares += float(row_squares)
    if not abs(total + squares) < math.inf:
        return math.nan, math.nan
    return total / image.size, math.sqrt(squares / (2 * image.size))


@kernel
def correlate_around(image: Image, level: float, pattern: Image, dy: int, dx: int) -> Floats:
    """Sum of pattern[y, x] * (image[y + i, x + j] - level) for the 3×3 (i, j) around (dy, dx).

    All nine sums take the same part of the pattern, so that its edge favours none of them.
    """
    height, width = image.shape
    left, right = max(0, 1 - dx), min(width, width - 1 - dx)
    sums = np.zeros((3, 3), np.float32)
    for y in range(max(0, 1 - dy), min(height, height - 1 - dy)):
        weights = pattern[y, left:right]
        top = image[y + dy - 1, left + dx - 1 :]
        mid = image[y + dy, left + dx - 1 :]
        low = image[y + dy + 1, left + dx - 1 :]
        a = b = c = d = e = f = g = h = i = total = np.float32(0)
        for x in range(len(weights)):
            w = weights[x]
            total += w
            a, b, c = a + w * top[x], b + w * top[x + 1], c + w * top[x + 2]
            d, e, f = d + w * mid[x], e + w * mid[x + 1], f + w * mid[x + 2]
            g, h, i = g + w * low[x], h + w * low[x + 1], i + w * low[x + 2]
        for k, value in enumerate((a, b, c, d, e, f, g, h, i)):
            sums[k // 3, k % 3] += value - level * total
    return sums


@helper
def _cubic_taps(t: float) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Catmull-Rom weights of the samples at -1, 0, 1 and 2 for a point at t."""
    return (
        np.float32(t * (t * (2 - t) - 1) / 2),
        np.float32(1 + t * t * (3 * t - 5) / 2),
        np.float32(t * (1 + t * (4 - 3 * t)) / 2),
        np.float32(t * t * (t - 1) / 2),
    )


@kernel
def resample(image: Image, dy: float, dx: float, fill: Image, out: OutImage) -> None:
    """out[y, x] = image[y + dy, x + dx], cubic, and fill[y, x] where that is out of view."""
    height, width = image.shape
    iy, ix = math.floor(dy), math.floor(dx)
    v0, v1, v2, v3 = _cubic_taps(dy - iy)
    h0, h1, h2, h3 = _cubic_taps(dx - ix)
    left, right = max(0, math.ceil(-0.5 - dx)), min(width, math.ceil(width - 0.5 - dx))
    line = np.empty(width + 4, np.float32)
    middle = line[2:]
    for y in range(height):
        target, spare = out[y], fill[y]
        in_view = -0.5 <= y + dy < height - 0.5
        for x in range(left if in_view else width):
            target[x] = spare[x]
        if not in_view:
            continue
        for x in range(right, width):
            target[x] = spare[x]
        r0, r1 = image[max(y + iy - 1, 0)], image[max(y + iy, 0)]
        r2, r3 = image[min(y + iy + 1, height - 1)], image[min(y + iy + 2, height - 1)]
        for x in range(width):
            middle[x] = v0 * r0[x] + v1 * r1[x] + v2 * r2[x] + v3 * r3[x]
        line[0] = line[1] = middle[0]
        middle[width] = middle[width + 1] = middle[width - 1]
        seen, source = target[left:right], line[left + ix + 1 :]
        for x in range(len(seen)):
            seen[x] = h0 * source[x] + h1 * source[x + 1] + h2 * source[x + 2] + h3 * source[x + 3]


@kernel
def blend(target: OutImage, keep: float, image: Image, weight: float) -> None:
    """target = keep * target + weight * image."""
    for y in range(image.shape[0]):
        out, row = target[y], image[y]
        for x in range(len(row)):
            out[x] = keep * out[x] + weight * row[x]
