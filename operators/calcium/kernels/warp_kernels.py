"""Finding how each part of a frame has moved, and moving it back.

A field [2, rows, columns] holds (y, x) displacements at the centres of equal tiles. Between the
centres it is linear, and it carries straight on beyond the outermost.
"""

import math

import numpy as np

from ...array_types import Floats, Image, Ints, OutImage, OutStack, Pairs, Pixels, Stack
from ...numba_tools.kernels import helper, kernel, portable
from .motion_kernels import cubic_taps, in_view


@kernel
def correlate_tiles(
    first: int, last: int, image: Pixels, level: float, pattern: Image, boxes: Pairs, sums: OutStack
) -> None:
    """`correlate` for narrow boxes. Each is copied into one long row, which vectorises better."""
    room = 0
    for n in range(first, last):
        room = max(room, (boxes[n, 1] - boxes[n, 0] + 3) * (boxes[n, 3] - boxes[n, 2] + 2))
    pixels, weights = np.zeros(room, np.float32), np.zeros(room, np.float32)
    for n in range(first, last):
        dy, dx = boxes[n, 4], boxes[n, 5]
        top, bottom = in_view(boxes[n, 0], boxes[n, 1], dy, image.shape[0])
        left, right = in_view(boxes[n, 2], boxes[n, 3], dx, image.shape[1])
        sums[n] = 0
        if top >= bottom or left >= right:
            continue
        rows, pitch = bottom - top, right - left + 2
        for y in range(rows + 2):
            row, column = np.uint64(top + dy + y - 1), np.uint64(left + dx - 1)
            start = np.uint64(y * pitch)
            for x in range(np.uint64(pitch)):
                pixels[start + x] = np.float32(image[row, column + x]) - level
        for y in range(rows):
            row, start, column = np.uint64(top + y), np.uint64(y * pitch), np.uint64(left)
            for x in range(np.uint64(pitch - 2)):
                weights[start + x] = pattern[row, column + x]
            weights[(y + 1) * pitch - 2] = weights[(y + 1) * pitch - 1] = 0
        for i in range(3):
            line, a, b, c = pixels[i * pitch :], np.float32(0), np.float32(0), np.float32(0)
            for k in range(rows * pitch):
                a += weights[k] * line[k]
                b += weights[k] * line[k + 1]
                c += weights[k] * line[k + 2]
            sums[n, i, 0], sums[n, i, 1], sums[n, i, 2] = a, b, c


@portable
def between(place: float, length: int, tiles: int) -> tuple[int, int, np.float32]:
    """The two tiles whose centres are nearest along an axis, and the second one's weight."""
    half = np.float32(0.5)
    position = (np.float32(place) + half) * (np.float32(tiles) / np.float32(length)) - half
    before = max(min(int(position), tiles - 2), 0)
    return before, min(before + 1, tiles - 1), position - np.float32(before)


@portable
def displacement(part: Floats, y: float, x: float, height: int, width: int) -> np.float32:
    """One of the field's two parts, at a place in the frame."""
    i, k, down = between(y, height, part.shape[0])
    j, m, across = between(x, width, part.shape[1])
    upper = part[i, j] + across * (part[i, m] - part[i, j])
    lower = part[k, j] + across * (part[k, m] - part[k, j])
    return np.float32(upper + down * (lower - upper))


@kernel
def field_at(field: Stack, places: Image, height: int, width: int) -> Floats:
    """The field's (y, x) at each of the places, or NaN at one that is NaN."""
    found = np.full((len(places), 2), np.nan, np.float32)
    for n in range(len(places)):
        y, x = places[n, 0], places[n, 1]
        if abs(y) < math.inf:
            for axis in range(2):
                found[n, axis] = displacement(field[axis], y, x, height, width)
    return found


@helper
def _run_from(moves: Floats, corners: Ints, start: int) -> tuple[int, int]:
    """The whole part of moves[start], and the end of the stretch that shares it."""
    whole = math.floor(moves[start])
    low, high, end = np.float32(whole), np.float32(whole + 1), start + 1
    # The moves are straight between corners, so where both ends are in range, all between are.
    for corner in corners:
        if corner >= end:
            if not low <= moves[corner] < high:
                break
            end = corner + 1
    while end < len(moves) and low <= moves[np.uint64(end)] < high:
        end += 1
    return whole, end


@kernel
def warp(first: int, last: int, image: Pixels, field: Stack, fill: Image, out: OutImage) -> None:
    """out[y, x] = image[y + dy, x + dx], cubic, and fill[y, x] where that is out of view.

    It moves columns and then rows, so a column takes the dy of the place that it would reach by
    the middle tile's dx. Each goes in stretches of one whole displacement, which vectorise.
    """
    height, width = image.shape
    rows, columns = field.shape[1:]
    lead = math.floor(field[1, rows // 2, columns // 2])
    # Padded, since rows that lie a power of two apart push each other out of the cache.
    spread = np.empty((2, rows, width + 16), np.float32)
    corners = np.zeros((2, 2 * columns), np.int64)
    for axis in range(2):
        for x in range(width):
            j, m, t = between(x - (lead if axis == 0 else 0), width, columns)
            for i in range(rows):
                spread[axis, i, x] = field[axis, i, j] + t * (field[axis, i, m] - field[axis, i, j])
            if not corners[axis, 2 * j]:  # the first and the last pixel between two centres
                corners[axis, 2 * j] = x
            corners[axis, 2 * j + 1] = x
    moves, line = np.empty((2, width), np.float32), np.empty(width + 4, np.float32)
    hidden = np.empty(width, np.bool_)
    for y in range(first, last):
        i, k, t = between(y, height, rows)
        for axis in range(2):
            upper, lower, move = spread[axis, i], spread[axis, k], moves[axis]
            for x in range(width):
                move[x] = upper[x] + t * (lower[x] - upper[x])
        start, is_near_edge = 0, False
        while start < width:
            iy, end = _run_from(moves[0], corners[0], start)
            is_near_edge |= not 0 <= y + iy < height - 1
            r0 = image[min(max(y + iy - 1, 0), height - 1), start:end]
            r1 = image[min(max(y + iy, 0), height - 1), start:end]
            r2 = image[min(max(y + iy + 1, 0), height - 1), start:end]
            r3 = image[min(max(y + iy + 2, 0), height - 1), start:end]
            move, target = moves[0, start:end], line[start + 2 :]
            for x in range(end - start):
                v0, v1, v2, v3 = cubic_taps(move[x] - np.float32(iy))
                above = v0 * np.float32(r0[x]) + v1 * np.float32(r1[x])
                target[x] = above + v2 * np.float32(r2[x]) + v3 * np.float32(r3[x])
            start = end
        line[0] = line[1] = line[2]
        line[width + 2] = line[width + 3] = line[width + 1]
        if is_near_edge:
            for x in range(width):
                hidden[x] = not -0.5 <= y + moves[0, x] < height - 0.5
        start = 0
        while start < width:
            ix, end = _run_from(moves[1], corners[1], start)
            left = min(max(start, -1 - ix), end)
            right = max(min(end, width - ix), left)
            move, target, source = moves[1, left:right], out[y, left:], line[left + ix + 1 :]
            for x in range(right - left):
                h0, h1, h2, h3 = cubic_taps(move[x] - np.float32(ix))
                before = h0 * source[x] + h1 * source[x + 1]
                target[x] = before + h2 * source[x + 2] + h3 * source[x + 3]
            x = start
            while x < end:
                if not -0.5 <= x + moves[1, x] < width - 0.5 or (
                    is_near_edge and hidden[max(x + ix, 0)]
                ):
                    out[y, x] = fill[y, x]
                    x += 1
                else:  # away from the top and bottom, only the ends of a row can be out of view
                    x = x + 1 if is_near_edge else max(x + 1, width - 1 - ix)
            start = end
