"""The kernels of motion correction. Those with `first, last` share out."""

import math

import numpy as np

from ...array_types import Floats, Image, Indices, Ints, OutImage, OutStack, Pairs, Pixels, Stack
from ...numba_tools.kernels import helper, kernel, portable

_ALL = True, True, True


@kernel
def level_and_noise(image: Pixels, stride: int) -> tuple[float, float]:
    """Of every `stride`th row: the mean, and the noise as judged from the row above."""
    total, squares, count = 0.0, 0.0, 0
    for y in range(0, image.shape[0], stride):
        row, above = image[y], image[abs(y - 1)]
        row_total, row_squares = np.float32(0), np.float32(0)
        for x in range(len(row)):
            step = np.float32(row[x]) - np.float32(above[x])
            row_total += np.float32(row[x])
            row_squares += step * step
        total, squares = total + float(row_total), squares + float(row_squares)
        count += len(row)
    return total / count, math.sqrt(squares / (2 * count))


@portable
def in_view(start: int, stop: int, offset: int, length: int) -> tuple[int, int]:
    """The part of a range that stays inside `length` when moved by `offset`, and one further."""
    return max(start, 1 - offset), min(stop, length - 1 - offset)


@helper
def _add_products(
    pixels: Floats,
    level: float,
    weights: Floats,
    start: int,
    count: int,
    shift: int,
    width: int,
    rows: tuple[bool, bool, bool],
    sign: int,
    out: Floats,
) -> None:
    """A stretch of flattened pixels times the weights below, beside and above it, as `rows` say."""
    inside = start if rows[1] else start + (width if rows[0] else -width)
    below = np.uint64(start + width if rows[0] else inside)
    beside, above = np.uint64(inside), np.uint64(start - width if rows[2] else inside)
    at, one = np.uint64(start + shift - 1), np.uint64(1)
    a = b = c = d = e = f = g = h = i = np.float32(0)
    for x in range(np.uint64(count)):
        u = np.float32(pixels[at + x]) - level
        v = np.float32(pixels[at + x + one]) - level
        w = np.float32(pixels[at + x + one + one]) - level
        p, q, r = weights[below + x], weights[beside + x], weights[above + x]
        a, b, c = a + p * u, b + p * v, c + p * w
        d, e, f = d + q * u, e + q * v, f + q * w
        g, h, i = g + r * u, h + r * v, i + r * w
    for k, value in enumerate((a, b, c, d, e, f, g, h, i)):
        if rows[k // 3]:
            out[k] += np.float32(sign) * value


@kernel
def correlate(
    first: int, last: int, image: Pixels, level: float, pattern: Image, boxes: Pairs, sums: OutStack
) -> None:
    """For each box, the sums of pattern[y, x] * (image[y + i, x + j] - level) for 3×3 (i, j).

    A box is its top, bottom, left and right in the pattern, and the middle (i, j). All nine sums
    take the same part of the pattern, so that its edge favours none of them.
    """
    pixels, weights, width = image.ravel(), pattern.ravel(), image.shape[1]
    for n in range(first, last):
        dy, dx = boxes[n, 4], boxes[n, 5]
        top, bottom = in_view(boxes[n, 0], boxes[n, 1], dy, image.shape[0])
        left, right = in_view(boxes[n, 2], boxes[n, 3], dx, image.shape[1])
        sums[n] = 0
        if top >= bottom or left >= right:
            continue
        shift, out, count = dy * width + dx, sums[n].ravel(), right - left
        # Each row of the image meets three of the pattern. The two at either end meet fewer.
        for y in range(top - 1, bottom + 1):
            start = y * width + left
            if not top < y < bottom - 1:
                rows = y + 1 < bottom, top <= y < bottom, y > top
                _add_products(pixels, level, weights, start, count, shift, width, rows, 1, out)
            elif y < bottom - 2:  # what the one long stretch below takes in between two rows
                gap = start + count, width - count
                _add_products(pixels, level, weights, *gap, shift, width, _ALL, -1, out)
        if bottom - top > 2:  # one stretch for all the others, which vectorises best
            inner = (top + 1) * width + left, (bottom - top - 3) * width + count
            _add_products(pixels, level, weights, *inner, shift, width, _ALL, 1, out)


@kernel
def moved(boxes: Pairs, chosen: Indices, y: int, x: int) -> Ints:
    """The chosen boxes, each moved further by (y, x)."""
    out = np.empty((len(chosen), 6), np.int64)
    for n in range(len(chosen)):
        for k in range(6):
            out[n, k] = boxes[chosen[n], k] + (y if k == 4 else x if k == 5 else 0)
    return out


@kernel
def summits(sums: Stack) -> Floats:
    """For each 3×3: the (y, x) of the bell's top from the middle, and a step towards it, if due."""
    return _summits(sums)


@kernel
def joint_summit(sums: Stack) -> tuple[float, float, float, float, float]:
    """As `summits`, for the total of all, and then that total's middle."""
    total = np.zeros((1, 3, 3), np.float32)
    for n in range(len(sums)):
        for k in range(9):
            total[0, k // 3, k % 3] += sums[n, k // 3, k % 3]
    found = _summits(total)[0]
    return found[0], found[1], found[2], found[3], total[0, 1, 1]


@helper
def _summits(sums: Floats) -> Floats:
    found = np.empty((len(sums), 4), np.float32)
    logs = np.empty((3, 3))
    for n in range(len(sums)):
        values = sums[n]
        best, lowest = 4, values[1, 1]
        for k in range(9):
            lowest = min(lowest, values[k // 3, k % 3])
            if values[k // 3, k % 3] > values[best // 3, best % 3]:
                best = k
        highest = values[best // 3, best % 3]
        # Lifted, so that the logarithm exists even where the peak is only one pixel wide.
        lift = max(0.0, 0.1 * highest - 1.1 * lowest)
        for k in range(9):
            logs[k // 3, k % 3] = math.log(max(values[k // 3, k % 3] + lift, 1e-300))
        slope_y, slope_x = (logs[2, 1] - logs[0, 1]) / 2, (logs[1, 2] - logs[1, 0]) / 2
        yy = 2 * logs[1, 1] - logs[0, 1] - logs[2, 1]
        xx = 2 * logs[1, 1] - logs[1, 0] - logs[1, 2]
        y = x = 1.0
        if lowest + lift > 0 and min(yy, xx) > 0:
            # Along a ridge the position is unknown, so do not let the fit slide far along it.
            xy = (logs[0, 2] + logs[2, 0] - logs[0, 0] - logs[2, 2]) / 4
            xy = math.copysign(min(abs(xy), 0.7 * math.sqrt(yy * xx)), xy)
            y = min(max((xx * slope_y - xy * slope_x) / (yy * xx - xy * xy), -1.0), 1.0)
            x = min(max((yy * slope_x - xy * slope_y) / (yy * xx - xy * xy), -1.0), 1.0)
        # On a ridge between two pixels, either is as good a centre as the other.
        if max(abs(y), abs(x)) < 0.55 and values[1, 1] > 0.9 * highest:
            best = 4
        found[n, 0], found[n, 1], found[n, 2], found[n, 3] = y, x, best // 3 - 1, best % 3 - 1
    return found


@portable
def cubic_taps(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Catmull-Rom weights of the samples at -1, 0, 1 and 2 for a point at t."""
    one, half = np.float32(1), np.float32(0.5)
    before, after = -half * t * (one - t) * (one - t), -half * t * t * (one - t)
    return before, one - t + after - (before + before), t + before - (after + after), after


@kernel
def resample(
    first: int, last: int, image: Pixels, dy: float, dx: float, fill: Image, out: OutImage
) -> None:
    """out[y, x] = image[y + dy, x + dx], cubic, and fill[y, x] where that is out of view."""
    height, width = image.shape
    iy, ix = math.floor(dy), math.floor(dx)
    v0, v1, v2, v3 = cubic_taps(np.float32(dy - iy))
    h0, h1, h2, h3 = cubic_taps(np.float32(dx - ix))
    left, right = max(0, math.ceil(-0.5 - dx)), min(width, math.ceil(width - 0.5 - dx))
    # With this much room, whole rows are filtered, which vectorises best, and their ends replaced.
    room = abs(ix) + 2
    line = np.zeros(width + 2 * room, np.float32)
    middle, source = line[room:], line[room + ix - 1 :]
    for y in range(first, last):
        target, is_seen = out[y], -0.5 <= y + dy < height - 0.5
        if is_seen:
            r0, r1 = image[max(y + iy - 1, 0)], image[max(y + iy, 0)]
            r2, r3 = image[min(y + iy + 1, height - 1)], image[min(y + iy + 2, height - 1)]
            for x in range(width):
                upper = v0 * np.float32(r0[x]) + v1 * np.float32(r1[x])
                middle[x] = upper + v2 * np.float32(r2[x]) + v3 * np.float32(r3[x])
            line[room - 2] = line[room - 1] = middle[0]
            middle[width] = middle[width + 1] = middle[width - 1]
            for x in range(width):
                before = h0 * source[x] + h1 * source[x + 1]
                target[x] = before + h2 * source[x + 2] + h3 * source[x + 3]
        for x in range(min(left, width) if is_seen else width):
            target[x] = fill[y, x]
        for x in range(max(right, 0), width):
            target[x] = fill[y, x]


@kernel
def blend(
    first: int, last: int, target: OutImage, keep: float, image: Image, weight: float
) -> None:
    """target = keep * target + weight * image. If nothing is kept, it may have held anything."""
    for y in range(first, last):
        out, row = target[y], image[y]
        if keep:
            for x in range(len(row)):
                out[x] = keep * out[x] + weight * row[x]
        else:
            for x in range(len(row)):
                out[x] = weight * row[x]


@portable
def taper(place: int, length: int, reach: int) -> np.float32:
    """Rises from 0 at either end to 1 at `reach` from it, or at a quarter of the length."""
    return np.float32(min(min(place, length - 1 - place) / min(reach, length // 4), 1.0))


@kernel
def taper_difference(image: Image, blurred: OutImage, reach: int) -> None:
    """blurred = image - blurred, faded out towards the edges."""
    height, width = image.shape
    across = np.empty(width, np.float32)
    for x in range(width):
        across[x] = taper(x, width, reach)
    for y in range(height):
        row, out, down = image[y], blurred[y], taper(y, height, reach)
        for x in range(width):
            out[x] = (row[x] - out[x]) * down * across[x]
