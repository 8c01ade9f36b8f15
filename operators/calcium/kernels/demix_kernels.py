"""From a registered frame to each cell's amount. Kernels with `first, last` share out."""

import numpy as np

from ...array_types import Floats, Image, Indices, Ints, OutStack, OutVector, Pairs, Stack, Vector
from ...numba_tools.kernels import kernel, portable

MOST_SWEEPS = 50
VALUE, BACKGROUND, BELOW, STEADY, NEUROPIL = READINGS = tuple(range(5))
"""What a frame tells of a cell, as in `Traces`, but with the offset still in the background."""
_OVERSHOOT = 1.2  # of each step. It takes fewer sweeps, and ends nearer the optimum.


@kernel
def project(
    first: int,
    last: int,
    image: Image,
    route: Pairs,
    corners: Pairs,
    patches: Stack,
    out: OutVector,
) -> None:
    """Each patch's inner product with the image under it.

    The route goes down the image, and gives each patch's number and the rows that are not empty.
    """
    side = np.uint64(patches.shape[1])
    for n in range(first, last):
        k, total = np.uint64(route[n, 0]), np.float32(0)
        top, left = np.uint64(corners[k, 0]), np.uint64(corners[k, 1])
        for y in range(np.uint64(route[n, 1]), np.uint64(route[n, 2])):
            for x in range(side):
                total += patches[k, y, x] * image[top + y, left + x]
        out[k] = total


@portable
def square_span(square: int, squares: int, length: int) -> tuple[int, int, np.float32]:
    """Along one axis, the pixels between two knots, and the squares to a pixel."""
    start = (square * (length - 1) + squares - 1) // squares
    stop = ((square + 1) * (length - 1) + squares - 1) // squares
    return start, stop + (square == squares - 1), np.float32(squares / (length - 1))


@kernel
def weigh_squares(first: int, last: int, image: Image, texture: Image, out: OutStack) -> None:
    """For each square of four knots, the sums of image * texture * (1, u, v, u * v).

    u and v run from 0 to 1, across the square and down it.
    """
    height, width = image.shape
    plain, sloped = np.empty(width, np.float32), np.empty(width, np.float32)
    for i in range(first, last):
        top, bottom, scale = square_span(i, out.shape[0], height)
        plain[:], sloped[:] = 0, 0
        for y in range(top, bottom):
            row, grain, v = image[y], texture[y], np.float32(y) * scale - np.float32(i)
            for x in range(width):
                value = row[x] * grain[x]
                plain[x] += value
                sloped[x] += v * value
        for j in range(out.shape[1]):
            left, right, scale = square_span(j, out.shape[1], width)
            a = b = c = d = np.float32(0)
            for x in range(np.uint32(left), np.uint32(right)):
                u = np.float32(x) * scale - np.float32(j)
                a, b, c, d = a + plain[x], b + u * plain[x], c + sloped[x], d + u * sloped[x]
            out[i, j, 0], out[i, j, 1], out[i, j, 2], out[i, j, 3] = a, b, c, d


@portable
def knot_product(squares: Floats, knot: int) -> np.float32:
    """The image's inner product with a knot's shape, from the squares that meet there."""
    rows, columns = squares.shape[0], squares.shape[1]
    i, j = knot // (columns + 1), knot % (columns + 1)
    total = np.float32(0)
    if i < rows and j < columns:
        total += squares[i, j, 0] - squares[i, j, 1] - squares[i, j, 2] + squares[i, j, 3]
    if i < rows and j > 0:
        total += squares[i, j - 1, 1] - squares[i, j - 1, 3]
    if i > 0 and j < columns:
        total += squares[i - 1, j, 2] - squares[i - 1, j, 3]
    if i > 0 and j > 0:
        total += squares[i - 1, j - 1, 3]
    return total


@kernel
def knot_products(squares: Stack, out: OutVector) -> None:
    for knot in range(len(out)):
        out[knot] = knot_product(squares, knot)


@portable
def relaxed(old: np.float32, rest: np.float32, diagonal: np.float32, hold: float) -> np.float32:
    """Where an unknown goes next. `rest` is its inner product with what the others leave.

    It stops at zero, unless going below would change the fitted image by more than `hold`.
    """
    value = old + np.float32(_OVERSHOOT) * (rest / diagonal - old)
    is_held = hold > 0 and value < 0 and rest * min(rest, np.float32(0)) <= hold * hold * diagonal
    return np.float32(0) if is_held else value


@kernel
def descend(
    starts: Indices,
    columns: Indices,
    gram: Vector,
    diagonal: Vector,
    order: Indices,
    rest: OutVector,
    count: int,
    hold: float,
    tolerance: float,
) -> Floats:
    """Minimise x'Gx / 2 - rest'x one coordinate at a time, with x[:count] held as by `relaxed`.

    G is given as its diagonal and the compressed rows of the others, and those others' part of Gx
    is taken out of `rest`. It stops when no step changes the fitted image by more than `tolerance`.
    """
    solution = np.zeros(len(rest), np.float32)
    for _ in range(MOST_SWEEPS):
        largest = np.float32(0)
        for unknown in order:
            i = np.uint64(unknown)
            value = relaxed(solution[i], rest[i], diagonal[i], hold if unknown < count else 0)
            step, solution[i] = value - solution[i], value
            if step:  # half of the cells stay at zero
                largest = max(largest, step * step * diagonal[i])
                for n in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                    rest[np.uint64(columns[n])] -= gram[n] * step
        if largest <= tolerance * tolerance:
            break
    return solution


@portable
def read_cell(
    row: int,
    starts: Ints,
    columns: Ints,
    gram: Floats,
    diagonal: Floats,
    levels: Floats,
    solution: Floats,
    remainder: Floats,
) -> tuple[np.float32, np.float32, np.float32, np.float32, np.float32]:
    """A footprint's READINGS, or NaN for row -1.

    `levels` holds each one's resting light, its steady amount, and the resting light around it.
    """
    if row < 0:
        nan = np.float32(np.nan)
        return nan, nan, nan, nan, nan
    glow, n = np.float32(0), starts[row + 1] - 1
    while n >= starts[row] and columns[n] >= levels.shape[1]:  # the knots come last
        glow += gram[n] * solution[columns[n]]
        n -= 1
    glow /= diagonal[row]
    # Where it is held at zero, this is where it would go if the others stood still.
    free = solution[row] if solution[row] else remainder[row] / diagonal[row]
    value, below = max(solution[row], np.float32(0)), min(free, np.float32(0))
    return value, levels[0, row] + glow, below, levels[1, row], levels[2, row] + glow


@kernel
def read_cells(
    rows: Indices,
    starts: Indices,
    columns: Indices,
    gram: Vector,
    diagonal: Vector,
    levels: Image,
    solution: Vector,
    remainder: Vector,
) -> Floats:
    table = np.empty((len(READINGS), len(rows)), np.float32)
    for k in range(len(rows)):
        found = read_cell(rows[k], starts, columns, gram, diagonal, levels, solution, remainder)
        table[0, k], table[1, k], table[2, k], table[3, k], table[4, k] = found
    return table
