"""The kernels that draw a component's pictures, and run the classifier's network on them."""

import numpy as np

from ...array_types import Floats, Image, Indices, OutStack, Pairs, Stack, Vector
from ...numba_tools.kernels import helper, kernel

GRID = 16
"""Points across a picture, which covers two cell diameters."""
ESTIMATE, FOOTPRINT, COMPANIONS, REST = PICTURES = tuple(range(4))
TAPS = 4
"""Across each convolution, which takes steps of two and pads by one."""


@helper
def _resample(image: Image, y: float, x: float, step: float, out: OutStack, picture: int) -> None:
    """Put the image, on a grid around (y, x), into one picture. Beyond its edges it is zero."""
    reach, middle = max(step, 1.0), (GRID - 1) / 2
    lines = np.zeros((GRID, image.shape[1]), np.float32)
    for i in range(GRID):
        at = y + (i - middle) * step
        for row in range(max(int(at - reach), 0), min(int(at + reach) + 1, image.shape[0])):
            weight = np.float32(max(1 - abs(row - at) / reach, 0) / reach)
            for column in range(image.shape[1]):
                lines[i, column] += weight * image[row, column]
    for j in range(GRID):
        at = x + (j - middle) * step
        for column in range(max(int(at - reach), 0), min(int(at + reach) + 1, image.shape[1])):
            weight = np.float32(max(1 - abs(column - at) / reach, 0) / reach)
            for i in range(GRID):
                out[i, j, picture] += weight * lines[i, column]


@helper
def _companions(k: int, corners: Pairs, patches: Stack, traces: Image, out: Floats) -> None:
    """The light in k's square that other components have taken, and that follows k's trace."""
    side, energy = patches.shape[1], np.float32(1e-30)
    for t in range(traces.shape[1]):
        energy += traces[k, t] * traces[k, t]
    out[:] = 0
    for other in range(len(patches)):
        dy, dx = corners[k, 0] - corners[other, 0], corners[k, 1] - corners[other, 1]
        if other == k or abs(dy) >= side or abs(dx) >= side:
            continue
        share = np.float32(0)
        for t in range(traces.shape[1]):
            share += traces[k, t] * traces[other, t]
        share /= energy
        for y in range(max(0, -dy), min(side, side - dy) if share else 0):
            mine, theirs = out[y, max(0, -dx) :], patches[other, y + dy, max(0, dx) :]
            for x in range(side - abs(dx)):
                mine[x] += share * theirs[x]


@helper
def _standardise(image: Image, top: int, left: int, out: Floats) -> None:
    side, total, squares = len(out), 0.0, 0.0
    for y in range(side):
        for x in range(side):
            out[y, x] = value = image[top + y, left + x] - image[top, left]
            total, squares = total + value, squares + np.float64(value) * value
    mean = total / side**2
    scale = 0.5 / np.sqrt(max(squares / side**2 - mean * mean, 1e-60))
    for y in range(side):
        for x in range(side):
            out[y, x] = (out[y, x] - mean) * scale


@kernel
def draw_pictures(
    chosen: Indices,
    centres: Image,
    estimates: Stack,
    corners: Pairs,
    patches: Stack,
    traces: Image,
    resting: Image,
    diameter: float,
) -> Floats:
    """[chosen, GRID, GRID, PICTURES]. `centres`, within the patch, and `estimates` are theirs."""
    pictures = np.zeros((len(chosen), GRID, GRID, len(PICTURES)), np.float32)
    step = 2 * diameter / GRID
    square = np.empty((patches.shape[1], patches.shape[1]), np.float32)
    for n in range(len(chosen)):
        k, y, x, out = chosen[n], centres[n, 0], centres[n, 1], pictures[n]
        _resample(estimates[n], y, x, step, out, ESTIMATE)
        _resample(patches[k], y, x, step, out, FOOTPRINT)
        _companions(k, corners, patches, traces, square)
        _resample(square, y, x, step, out, COMPANIONS)
        _standardise(resting, corners[k, 0], corners[k, 1], square)
        _resample(square, y, x, step, out, REST)
    values = pictures.reshape(-1)
    for n in range(len(values)):  # softly limited to 4, since a companion can be very bright
        values[n] /= 1 + np.float32(0.25) * abs(values[n])
    return pictures


@kernel
def gather_taps(images: Stack, side: int) -> Floats:
    """From [images, side², channels], a row for each place of a convolution."""
    count, channels, half = len(images), images.shape[2], side // 2
    rows = np.zeros((count * half * half, TAPS * TAPS * channels), np.float32)
    for n in range(len(rows)):
        image, top, left = (
            images[n // half**2].reshape(-1),
            n // half % half * 2 - 1,
            n % half * 2 - 1,
        )
        first, last = max(-left, 0), min(side - left, TAPS)
        for i in range(max(-top, 0), min(side - top, TAPS)):
            source = image[((top + i) * side + left + first) * channels :]
            target = rows[n, (i * TAPS + first) * channels :]
            for c in range((last - first) * channels):
                target[c] = source[c]
    return rows


@kernel
def dense(rows: Image, weights: Image, biases: Vector) -> Floats:
    """max(rows @ weights.T + biases, 0), for a multiple of four outputs."""
    out = np.empty((len(rows), len(weights)), np.float32)
    for n in range(len(rows)):
        for k in range(0, len(weights), 4):
            a = b = c = d = np.float32(0)
            for i in range(rows.shape[1]):
                value = rows[n, i]
                a, b = a + value * weights[k, i], b + value * weights[k + 1, i]
                c, d = c + value * weights[k + 2, i], d + value * weights[k + 3, i]
            out[n, k], out[n, k + 1], out[n, k + 2], out[n, k + 3] = a, b, c, d
        for k in range(len(weights)):
            out[n, k] = max(out[n, k] + biases[k], np.float32(0))
    return out
