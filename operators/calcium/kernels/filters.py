"""Image filters that are quick enough for the per-frame path."""

import functools

import numpy as np

from ...array_types import Floats, Image, Vector
from ...numba_tools.kernels import kernel


@functools.lru_cache(maxsize=64)
def gaussian_taps(sigma: float) -> Floats:
    reach = max(round(2.5 * sigma), 1)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum(), np.float32)


@kernel
def convolve(image: Image, taps: Vector) -> Floats:
    """Filter rows and columns with the same odd number of taps. The edge pixels repeat."""
    height, width = image.shape
    reach = len(taps) // 2
    result = np.zeros((height, width), np.float32)
    line = np.empty(width + 2 * reach, np.float32)
    middle = line[reach:]
    for y in range(height):
        line[:] = 0
        for k in range(len(taps)):
            row, tap = image[min(max(y + k - reach, 0), height - 1)], taps[k]
            for x in range(width):
                middle[x] += tap * row[x]
        for k in range(reach):
            line[k], middle[width + k] = middle[0], middle[width - 1]
        out = result[y]
        for k in range(len(taps)):
            moved, tap = line[k:], taps[k]
            for x in range(width):
                out[x] += tap * moved[x]
    return result


@kernel
def shrink(image: Image, factor: int) -> Floats:
    """The means of square blocks. Rows and columns that fill no block are left out."""
    result = np.zeros((image.shape[0] // factor, image.shape[1] // factor), np.float32)
    line = np.empty(image.shape[1], np.float32)
    weight = np.float32(1 / factor**2)
    for y in range(result.shape[0]):
        line[:] = 0
        for k in range(factor):
            row = image[y * factor + k]
            for x in range(len(line)):
                line[x] += weight * row[x]
        out = result[y]
        for k in range(factor):
            column = line[k::factor]
            for x in range(len(out)):
                out[x] += column[x]
    return result


def blur(image: Floats, sigma: float) -> Floats:
    return convolve(image, gaussian_taps(sigma))
