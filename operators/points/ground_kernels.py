"""The steps of ground segmentation.

`grid` is [rows, columns] and holds each occupied cell's number, or -1. It has a border of
`BORDER` empty cells. `floors` is [cells, 3], each cell's lowest point, and `places` is [cells, 2],
its row and column. Lengths are in cells unless they are heights.
"""

import numpy as np

from ..array_types import (
    Image,
    Indices,
    Mask,
    OutImage,
    OutIndices,
    OutMask,
    OutPairs,
    OutVector,
    Pairs,
)
from ..numba_tools.kernels import helper, kernel

BORDER = 4
_SPLIT = 5  # a cell has this many columns a side, each a bit of one integer


@kernel
def lowest_points(
    points: Image,
    west: float,
    south: float,
    cell: float,
    grid: OutPairs,
    owners: OutIndices,
    floors: OutImage,
    places: OutPairs,
) -> int:
    """Number the occupied cells and return their count. A point that is not finite owns -1."""
    count, scale = 0, np.float32(1) / cell
    for i in range(len(points)):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        if not abs(x) + abs(y) + abs(z) < np.inf:
            owners[i] = -1
            continue
        u, v = (x - west) * scale, (y - south) * scale
        row, column = int(v) + BORDER, int(u) + BORDER
        owner = grid[row, column]
        if owner < 0:
            owner = grid[row, column] = count
            places[owner, 0], places[owner, 1], floors[owner, 2] = row, column, np.inf
            count += 1
        if z < floors[owner, 2]:
            floors[owner, 0], floors[owner, 1], floors[owner, 2] = u, v, z
        owners[i] = owner
    return count


@kernel
def smooth_patches(
    grid: Pairs, floors: Image, places: Pairs, step: float, rise: float, patches: OutIndices
) -> None:
    """Join touching cells whose floors differ by at most `step`, or `rise` for each cell apart."""
    stack = np.empty(len(floors), np.int64)
    for seed in range(len(floors)):
        if patches[seed] >= 0:
            continue
        patches[seed], stack[0], waiting = seed, seed, 1
        while waiting:
            waiting -= 1
            a = stack[waiting]
            for row in range(places[a, 0] - 1, places[a, 0] + 2):
                for column in range(places[a, 1] - 1, places[a, 1] + 2):
                    b = grid[row, column]
                    if b >= 0 and patches[b] < 0:
                        du, dv = floors[a, 0] - floors[b, 0], floors[a, 1] - floors[b, 1]
                        allowed = max(step, rise * np.sqrt(du * du + dv * dv))
                        if abs(floors[a, 2] - floors[b, 2]) <= allowed:
                            patches[b], stack[waiting] = seed, b
                            waiting += 1


@kernel
def lower_envelope(surface: OutImage, rise: float) -> None:
    """Lower each cell to the cones that rise from all the others, in two sweeps."""
    rows, columns = surface.shape
    diagonal = rise * np.float32(np.sqrt(2))
    for sweep in range(2):
        for n in range(1, rows):
            line = surface[rows - 1 - n if sweep else n]
            last = surface[rows - n if sweep else n - 1]
            for c in range(1, columns - 1):
                line[c] = min(line[c], last[c] + rise, min(last[c - 1], last[c + 1]) + diagonal)
            height = np.float32(np.inf)
            for m in range(columns):
                c = columns - 1 - m if sweep else m
                height = line[c] = min(line[c], height + rise)


@kernel
def fit_planes(
    grid: Pairs,
    floors: Image,
    places: Pairs,
    is_ground: Mask,
    reach: int,
    falloff: float,
    planes: OutImage,
) -> None:
    """Fit (height at its floor, slope u, slope v) for each cell to the ground floors around it.

    The slopes in `planes` are a prior, which decides where floors lie in a line, as on a far ring.
    A cell with no ground in reach keeps its plane.
    """
    for a in range(len(floors)):
        total = su = sv = sz = suu = suv = svv = suz = svz = 0.0
        for row in range(places[a, 0] - reach, places[a, 0] + reach + 1):
            for column in range(places[a, 1] - reach, places[a, 1] + reach + 1):
                b = grid[row, column]
                if b >= 0 and is_ground[b]:
                    u, v = floors[b, 0] - floors[a, 0], floors[b, 1] - floors[a, 1]
                    z = floors[b, 2] - floors[a, 2]
                    w = 1 / (1 + falloff * (u * u + v * v)) ** 2
                    total, su, sv, sz = total + w, su + w * u, sv + w * v, sz + w * z
                    suu, suv, svv = suu + w * u * u, suv + w * u * v, svv + w * v * v
                    suz, svz = suz + w * u * z, svz + w * v * z
        if total > 0:
            mu, mv, mz, prior = su / total, sv / total, sz / total, 0.1
            uu, vv = suu / total - mu * mu + prior, svv / total - mv * mv + prior
            uv = suv / total - mu * mv
            uz = suz / total - mu * mz + prior * planes[a, 1]
            vz = svz / total - mv * mz + prior * planes[a, 2]
            determinant = uu * vv - uv * uv
            gu, gv = (uz * vv - vz * uv) / determinant, (vz * uu - uz * uv) / determinant
            planes[a, 0] = floors[a, 2] + mz - gu * mu - gv * mv
            planes[a, 1], planes[a, 2] = gu, gv


@kernel
def stands_out(
    grid: Pairs,
    floors: Image,
    places: Pairs,
    is_ground: Mask,
    planes: Image,
    step: float,
    rise: float,
) -> Mask:
    """The ground cells that, with their slope taken out, stand above several near them."""
    raised = np.empty(len(floors), np.bool_)
    for a in range(len(floors)):
        lower = near = 0
        if is_ground[a]:
            for row in range(places[a, 0] - 2, places[a, 0] + 3):
                for column in range(places[a, 1] - 2, places[a, 1] + 3):
                    b = grid[row, column]
                    if b >= 0 and is_ground[b]:
                        u, v = floors[a, 0] - floors[b, 0], floors[a, 1] - floors[b, 1]
                        above = floors[a, 2] - floors[b, 2] - planes[a, 1] * u - planes[a, 2] * v
                        lower += above > step + rise * np.sqrt(u * u + v * v)
                        near += 1
        raised[a] = 4 * lower > near
    return raised


@helper
def _column_bit(u: float, v: float) -> int:
    return 1 << (int((u - int(u)) * _SPLIT) * _SPLIT + int((v - int(v)) * _SPLIT))


@kernel
def measure_heights(
    points: Image,
    west: float,
    south: float,
    cell: float,
    owners: Indices,
    floors: Image,
    planes: Image,
    thickness: float,
    ground: OutMask,
    heights: OutVector,
) -> None:
    """Ground is within `thickness` above the surface, or a quarter of it where something stands."""
    scale, standing = np.float32(1) / cell, np.zeros(len(floors), np.int64)
    for i in range(len(points)):
        a = owners[i]
        if a < 0:
            heights[i] = np.nan
        else:
            u = (points[i, 0] - west) * scale - floors[a, 0]
            v = (points[i, 1] - south) * scale - floors[a, 1]
            heights[i] = points[i, 2] - planes[a, 0] - planes[a, 1] * u - planes[a, 2] * v
    for i in range(len(points)):
        if thickness <= heights[i] < 3 * thickness:
            u, v = (points[i, 0] - west) * scale, (points[i, 1] - south) * scale
            standing[owners[i]] |= _column_bit(u, v)
    for i in range(len(points)):
        ground[i] = -2 * thickness < heights[i] < thickness
        if ground[i] and heights[i] > thickness / 4:
            u, v = (points[i, 0] - west) * scale, (points[i, 1] - south) * scale
            ground[i] = not standing[owners[i]] & _column_bit(u, v)
