"""Kernels over footprints, each a small square patch at a corner in the frame."""

import numpy as np

from ...array_types import Floats, Image, Indices, Ints, OutImage, OutStack, Pairs, Stack, Vector
from ...numba_tools.kernels import kernel


@kernel
def paint(image: OutImage, corners: Pairs, patches: Stack, amounts: Vector) -> None:
    """Add each patch, times its amount, to the image."""
    side = np.uint64(patches.shape[1])
    for k in range(len(patches)):
        if amounts[k]:
            top, left, amount = np.uint64(corners[k, 0]), np.uint64(corners[k, 1]), amounts[k]
            for y in range(side):
                for x in range(side):
                    image[top + y, left + x] += amount * patches[k, y, x]


@kernel
def project_movie(movie: Stack, top: int, left: int, patch: Image) -> Floats:
    """One patch's inner product with each image."""
    sums = np.empty(len(movie), np.float32)
    side, y0, x0 = np.uint64(len(patch)), np.uint64(top), np.uint64(left)
    columns = np.empty(len(patch), np.float32)
    for t in range(len(movie)):
        columns[:] = 0
        for y in range(side):
            for x in range(side):
                columns[x] += patch[y, x] * movie[t, y0 + y, x0 + x]
        sums[t] = columns.sum()
    return sums


@kernel
def paint_movie(movie: OutStack, top: int, left: int, patch: Image, amounts: Vector) -> None:
    """Add one patch to each image, times that image's amount."""
    side, y0, x0 = np.uint64(len(patch)), np.uint64(top), np.uint64(left)
    for t in range(len(movie)):
        amount = amounts[t]
        if amount:
            for y in range(side):
                for x in range(side):
                    movie[t, y0 + y, x0 + x] += amount * patch[y, x]


@kernel
def weigh_movie(movie: Stack, top: int, left: int, side: int, weights: Vector) -> Floats:
    """The weighted sum over time of one square of a movie."""
    total = np.zeros((side, side), np.float32)
    y0, x0 = np.uint64(top), np.uint64(left)
    for t in range(len(movie)):
        weight = weights[t]
        if weight:
            for y in range(np.uint64(side)):
                for x in range(np.uint64(side)):
                    total[y, x] += weight * movie[t, y0 + y, x0 + x]
    return total


@kernel
def overlaps(corners: Pairs, patches: Stack) -> tuple[Ints, Ints, Floats]:
    """The patches' inner products with each other and themselves, as rows, columns and values."""
    side = patches.shape[1]
    rows, columns, values = [0][:0], [0][:0], [np.float32(0)][:0]
    for i in range(len(patches)):
        for j in range(i + 1):
            dy, dx = corners[i, 0] - corners[j, 0], corners[i, 1] - corners[j, 1]
            if abs(dy) >= side or abs(dx) >= side:
                continue
            total = np.float32(0)
            for y in range(max(0, -dy), min(side, side - dy)):
                mine, other = patches[i, y, max(0, -dx) :], patches[j, y + dy, max(0, dx) :]
                for x in range(side - abs(dx)):
                    total += mine[x] * other[x]
            if total > 0:
                rows.append(i)
                columns.append(j)
                values.append(total)
    return np.array(rows), np.array(columns), np.array(values)


@kernel
def knot_overlaps(
    corners: Pairs, patches: Stack, texture: Image, down: Image, across: Image
) -> tuple[Ints, Ints, Floats]:
    """The patches' inner products with the background's knots, as rows, columns and values."""
    side = patches.shape[1]
    rows, columns, values = [0][:0], [0][:0], [np.float32(0)][:0]
    line = np.empty(side, np.float32)
    for k in range(len(patches)):
        top, left = corners[k, 0], corners[k, 1]
        for i in range(len(down)):
            if not (down[i, top] or down[i, top + side - 1] or down[i, top + side // 2]):
                continue
            line[:] = 0
            for y in range(side):
                weight, grain = down[i, top + y], texture[top + y, left:]
                for x in range(side):
                    line[x] += weight * patches[k, y, x] * grain[x]
            for j in range(len(across)):
                weights, total = across[j, left:], np.float32(0)
                if weights[0] or weights[side - 1] or weights[side // 2]:
                    for x in range(side):
                        total += line[x] * weights[x]
                if total > 0:
                    rows.append(k)
                    columns.append(i * len(across) + j)
                    values.append(total)
    return np.array(rows), np.array(columns), np.array(values)


@kernel
def colour(starts: Indices, columns: Indices) -> Ints:
    """A number for each row of a sparse symmetric matrix, such that rows that meet differ.

    The last rows get the lowest numbers.
    """
    colours = np.full(len(starts) - 1, -1)
    taken_by = np.full(len(starts), -1)
    for i in range(len(colours) - 1, -1, -1):
        for n in range(starts[i], starts[i + 1]):
            if columns[n] > i:
                taken_by[colours[columns[n]]] = i
        colours[i] = 0
        while taken_by[colours[i]] == i:
            colours[i] += 1
    return colours
