"""The steps of `demix_kernels` and `trace_kernels`, for CUDA."""

import math

import numpy as np
from numba import cuda

from ...array_types import Image, Indices, Mask, OutImage, OutStack, OutVector, Pairs, Stack, Vector
from ...numba_tools.cuda import THREADS, block_sum, cuda_kernel, one_block_kernel
from ..kernels.demix_kernels import (
    BACKGROUND,
    BELOW,
    MOST_SWEEPS,
    READINGS,
    STEADY,
    VALUE,
    knot_product,
    read_cell,
    relaxed,
    square_span,
)
from ..kernels.trace_kernels import next_dff, next_spikes

TABLE_ROWS = len(READINGS) + 3
DFF, NEWEST, SETTLED = range(len(READINGS), TABLE_ROWS)


@cuda_kernel
def project(image: Image, corners: Pairs, patches: Stack, out: OutVector) -> None:
    shared, side = cuda.shared.array(THREADS, np.float32), patches.shape[1]
    for k in range(cuda.blockIdx.x, len(patches), cuda.gridDim.x):
        total = np.float32(0)
        for pixel in range(cuda.threadIdx.x, side * side, cuda.blockDim.x):
            y, x = pixel // side, pixel % side
            total += patches[k, y, x] * image[corners[k, 0] + y, corners[k, 1] + x]
        block_sum(total, shared, out, k)


@cuda_kernel
def weigh_squares(image: Image, texture: Image, out: OutStack) -> None:
    shared = cuda.shared.array(THREADS, np.float32)
    for square in range(cuda.blockIdx.x, out.shape[0] * out.shape[1], cuda.gridDim.x):
        i, j = square // out.shape[1], square % out.shape[1]
        top, bottom, down = square_span(i, out.shape[0], image.shape[0])
        left, right, across = square_span(j, out.shape[1], image.shape[1])
        a = b = c = d = np.float32(0)
        for pixel in range(cuda.threadIdx.x, (bottom - top) * (right - left), cuda.blockDim.x):
            y, x = top + pixel // (right - left), left + pixel % (right - left)
            u, v = np.float32(x) * across - np.float32(j), np.float32(y) * down - np.float32(i)
            value = image[y, x] * texture[y, x]
            a, b, c, d = a + value, b + u * value, c + v * value, d + u * v * value
        for k, part in enumerate((a, b, c, d)):
            block_sum(part, shared, out[i, j], k)


@one_block_kernel
def descend(
    neighbours: Pairs,
    overlaps: Image,
    lengths: Indices,
    diagonal: Vector,
    order: Indices,
    groups: Indices,
    squares: Stack,
    at_rest: Vector,
    targets: OutVector,
    count: int,
    hold: float,
    tolerance: float,
    solution: OutVector,
) -> None:
    """The CPU's steps in the CPU's order, but each group's at once.

    `targets` comes with the first `count` filled in, and those end as the CPU's `rest` does.
    Column p of `neighbours` and `overlaps` holds the row of unknown order[p], so that threads next
    to each other read memory that is.
    """
    for i in range(cuda.threadIdx.x, len(solution), cuda.blockDim.x):
        product = targets[i] if i < count else knot_product(squares, i - count)
        targets[i], solution[i] = product - at_rest[i], 0
    for _ in range(MOST_SWEEPS):
        has_moved = 0
        for group in range(len(groups) - 1):
            cuda.syncthreads()
            for p in range(groups[group] + cuda.threadIdx.x, groups[group + 1], cuda.blockDim.x):
                i = order[p]
                rest = targets[i]
                for n in range(lengths[p]):
                    rest -= overlaps[n, p] * solution[neighbours[n, p]]
                value = relaxed(solution[i], rest, diagonal[i], hold if i < count else 0)
                step, solution[i] = value - solution[i], value
                if step * step * diagonal[i] > tolerance * tolerance:
                    has_moved = 1
        if not cuda.syncthreads_or(has_moved):
            break
    for p in range(cuda.threadIdx.x, len(order), cuda.blockDim.x):
        if order[p] < count:
            for n in range(lengths[p]):
                targets[order[p]] -= overlaps[n, p] * solution[neighbours[n, p]]


@cuda_kernel
def read_cells(
    rows: Indices,
    starts: Indices,
    columns: Indices,
    gram: Vector,
    diagonal: Vector,
    levels: Image,
    solution: Vector,
    remainder: Vector,
    is_hidden: Mask,
    known: int,
    offset: float,
    block: int,
    state: OutImage,
    ring: OutImage,
    table: OutImage,
) -> None:
    """Each id's readings and ΔF/F. A hidden one keeps its last, if it is one of the `known`."""
    for k in range(cuda.grid(1), len(rows), cuda.gridsize(1)):
        own = table[:, k]
        if not is_hidden[k] or k >= known:
            found = read_cell(rows[k], starts, columns, gram, diagonal, levels, solution, remainder)
            own[0], own[1], own[2], own[3], own[4] = found
            own[DFF] = math.nan
        if not is_hidden[k]:
            signed = own[VALUE] + own[BELOW] + own[STEADY]
            background = own[BACKGROUND] - np.float32(offset) - own[STEADY]
            own[DFF] = next_dff(signed, background, own[STEADY], block, state[k], ring[k])


@cuda_kernel
def deconvolve(
    count: int,
    is_flagged: int,
    is_hidden: Mask,
    decay: float,
    penalty: float,
    shares: Vector,
    state: OutImage,
    pools: OutStack,
    table: OutImage,
) -> None:
    for k in range(cuda.grid(1), count, cuda.gridsize(1)):
        sample = np.float32(math.nan) if is_flagged or is_hidden[k] else table[DFF, k]
        table[NEWEST, k], table[SETTLED, k] = next_spikes(
            sample, decay, penalty, shares, state[k], pools[k]
        )
