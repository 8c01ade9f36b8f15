"""The kernels of `motion_kernels`, `warp_kernels` and `filters`, for CUDA."""

import math

import numpy as np
from numba import cuda

from ...array_types import Counts, Floats, Image, OutImage, OutStack, Pairs, Stack, Vector
from ...numba_tools.cuda import THREADS, block_sum, cuda_kernel
from ...numba_tools.kernels import portable
from ..kernels.motion_kernels import cubic_taps, in_view, taper
from ..kernels.warp_kernels import displacement


@cuda_kernel
def widen(counts: Counts, wrap: int, out: OutImage) -> None:
    """Counts as floats. Those from `wrap` on are the bits of negative ones."""
    for y in range(cuda.blockIdx.x, out.shape[0], cuda.gridDim.x):
        for x in range(cuda.threadIdx.x, out.shape[1], cuda.blockDim.x):
            count = np.int32(counts[y, x])
            out[y, x] = np.float32(count - 65536 if count >= wrap else count)


@cuda_kernel
def sum_rows(image: Image, stride: int, out: OutImage) -> None:
    """For every `stride`th row, its sum and its summed squared steps from the row above."""
    shared = cuda.shared.array(THREADS, np.float32)
    for n in range(cuda.blockIdx.x, len(out), cuda.gridDim.x):
        y, total, squares = n * stride, np.float32(0), np.float32(0)
        for x in range(cuda.threadIdx.x, image.shape[1], cuda.blockDim.x):
            step = image[y, x] - image[abs(y - 1), x]
            total, squares = total + image[y, x], squares + step * step
        block_sum(total, shared, out[n], 0)
        block_sum(squares, shared, out[n], 1)


@cuda_kernel
def correlate(
    image: Image, level: float, pattern: Image, boxes: Pairs, count: int, out: OutStack
) -> None:
    """The nine sums of the first `count` boxes, in parts that take each box's rows in turn."""
    shared, sums = cuda.shared.array(THREADS, np.float32), cuda.local.array(9, np.float32)
    parts = out.shape[1]
    for job in range(cuda.blockIdx.x, count * parts, cuda.gridDim.x):
        n, part = job // parts, job % parts
        dy, dx = boxes[n, 4], boxes[n, 5]
        top, bottom = in_view(boxes[n, 0], boxes[n, 1], dy, image.shape[0])
        left, right = in_view(boxes[n, 2], boxes[n, 3], dx, image.shape[1])
        # A tile is narrower than a block, so the threads go through its pixels and not one row.
        width = max(right - left, 0)
        pixels = width * max((bottom - top - part + parts - 1) // parts, 0)
        for k in range(9):
            sums[k] = 0
        for pixel in range(cuda.threadIdx.x, pixels, cuda.blockDim.x):
            y, x = top + part + pixel // width * parts, left + pixel % width
            for k in range(9):
                sums[k] += pattern[y, x] * (image[y + dy + k // 3 - 1, x + dx + k % 3 - 1] - level)
        for k in range(9):
            block_sum(sums[k], shared, out[n, part], k)


@portable
def _floor(value: np.float32) -> int:
    return int(math.floor(value))  # noqa: RUF046 - on a GPU, floor gives a float


@portable
def _down_column(image: Floats, y: int, x: int, dy: np.float32) -> np.float32:
    """image[y + dy, x], cubic."""
    iy, total = _floor(dy), np.float32(0)
    for k, tap in enumerate(cubic_taps(dy - np.float32(iy))):
        total += tap * image[min(max(y + iy + k - 1, 0), image.shape[0] - 1), x]
    return total


@cuda_kernel
def warp(image: Image, field: Stack, fill: Image, out: OutImage) -> None:
    height, width = image.shape
    lead = _floor(field[1, field.shape[1] // 2, field.shape[2] // 2])
    for y in range(cuda.blockIdx.x, height, cuda.gridDim.x):
        for x in range(cuda.threadIdx.x, width, cuda.blockDim.x):
            dx = displacement(field[1], y, x, height, width)
            ix, total = _floor(dx), np.float32(0)
            is_seen = -0.5 <= x + dx < width - 0.5
            for k, tap in enumerate(cubic_taps(dx - np.float32(ix))):
                column = min(max(x + ix + k - 1, 0), width - 1)
                dy = displacement(field[0], y, column - lead, height, width)
                total += tap * _down_column(image, y, column, dy)
                if k == 1 and not -0.5 <= y + dy < height - 0.5:
                    is_seen = False
            out[y, x] = total if is_seen else fill[y, x]


@cuda_kernel
def blend(target: OutImage, keep: float, image: Image, weight: float) -> None:
    for y in range(cuda.blockIdx.x, image.shape[0], cuda.gridDim.x):
        for x in range(cuda.threadIdx.x, image.shape[1], cuda.blockDim.x):
            target[y, x] = weight * image[y, x] + (keep * target[y, x] if keep else np.float32(0))


@cuda_kernel
def convolve(image: Image, taps: Vector, down: int, out: OutImage) -> None:
    """Along the columns if `down` is 1, and along the rows if it is 0. The edge pixels repeat."""
    height, width = image.shape
    for y in range(cuda.blockIdx.x, height, cuda.gridDim.x):
        for x in range(cuda.threadIdx.x, width, cuda.blockDim.x):
            total = np.float32(0)
            for k in range(len(taps)):
                offset = k - len(taps) // 2
                row = min(max(y + offset * down, 0), height - 1)
                column = min(max(x + offset * (1 - down), 0), width - 1)
                total += taps[k] * image[row, column]
            out[y, x] = total


@cuda_kernel
def taper_difference(image: Image, blurred: OutImage, reach: int) -> None:
    height, width = image.shape
    for y in range(cuda.blockIdx.x, height, cuda.gridDim.x):
        for x in range(cuda.threadIdx.x, width, cuda.blockDim.x):
            fade = taper(y, height, reach) * taper(x, width, reach)
            blurred[y, x] = (image[y, x] - blurred[y, x]) * fade
