"""From the network's directions to objects, in time linear in the number of pixels."""

import math

import numpy as np

from ..array_types import Indices, Ints, OutIndices, OutVector, Stack
from ..numba_tools.kernels import helper, kernel


@helper
def _root(parents: Ints, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel


@kernel
def find_basins(fields: Stack, least: float, step: float, reach: int, out: OutIndices) -> int:
    """Number the groups of pixels whose directions lead to one place, and return how many.

    Each pixel with a logit above `least` points `step` pixels on. Every path ends in a loop, and
    loops within `reach` pixels of each other are one centre. `out` is the flat label image.
    """
    _, height, width = fields.shape
    parents = np.full(height * width, -1, np.int64)
    following = np.empty(height * width, np.int64)
    for y in range(height):
        for x in range(width):
            if fields[0, y, x] > least:
                parents[y * width + x] = y * width + x
    is_centre = np.zeros(height * width, np.bool_)
    for y in range(height):
        for x in range(width):
            pixel = y * width + x
            if parents[pixel] < 0:
                continue
            down, right = fields[1, y, x], fields[2, y, x]
            scale = step / (math.sqrt(down * down + right * right) + 1e-9)
            to_y = min(max(int(y + down * scale + 0.5), 0), height - 1)
            to_x = min(max(int(x + right * scale + 0.5), 0), width - 1)
            target = to_y * width + to_x
            following[pixel] = target = target if parents[target] >= 0 else pixel
            here, there = _root(parents, pixel), _root(parents, target)
            parents[here] = there
            if here == there:  # this step closes a loop
                while not is_centre[pixel]:
                    is_centre[pixel] = True
                    pixel = following[pixel]
    for pixel in range(height * width):
        if not is_centre[pixel]:
            continue
        y, x = divmod(pixel, width)
        for near_y in range(y, min(y + reach + 1, height)):
            for near_x in range(max(x - reach, 0), min(x + reach + 1, width)):
                if is_centre[near_y * width + near_x]:
                    parents[_root(parents, near_y * width + near_x)] = _root(parents, pixel)
    count = 0
    out[:] = 0
    for pixel in range(height * width):
        if parents[pixel] >= 0:
            root = _root(parents, pixel)
            if not out[root]:
                count += 1
                out[root] = count
            out[pixel] = out[root]
    return count


@kernel
def rate_basins(fields: Stack, basins: Indices, out: OutVector) -> None:
    """For each basin, the mean of its directions' parts towards its own centroid.

    That is near 1 for a clear object. Where the network is unsure, its directions are short or
    lead elsewhere.
    """
    _, height, width = fields.shape
    sums = np.zeros((len(out), 3))
    for y in range(height):
        for x in range(width):
            basin = basins[y * width + x]
            if basin:
                sums[basin, 0] += 1
                sums[basin, 1] += y
                sums[basin, 2] += x
    out[:] = 0
    for y in range(height):
        for x in range(width):
            basin = basins[y * width + x]
            if basin:
                area = sums[basin, 0]
                down, right = sums[basin, 1] / area - y, sums[basin, 2] / area - x
                length = max(math.sqrt(down * down + right * right), 1.5)
                out[basin] += (fields[1, y, x] * down + fields[2, y, x] * right) / length / area
