"""The steps of Euclidean clustering.

Points are sorted into cubes as wide as the tolerance, and within a cube into its eight octants.
An octant's diagonal is shorter than the tolerance, so its points are one group without a test.
Group g is rows `starts[g]` to `starts[g + 1]` of the sorted points, and cube c is groups
`firsts[c]` to `firsts[c + 1]`.
"""

import numpy as np

from ..array_types import Image, Indices, OutImage, OutIndices, Pairs
from ..numba_tools.kernels import helper, kernel

_ANGLES = 32  # tried in a quarter turn


@kernel
def sort_into_groups(
    points: Image,
    size: float,
    cubes: Indices,
    keys: Pairs,
    groups: OutIndices,
    ordered: OutImage,
    starts: OutIndices,
    firsts: OutIndices,
) -> int:
    """Returns the number of groups."""
    octants = np.zeros(8 * len(keys), np.int64)
    for i in range(len(points)):
        groups[i] = cube = cubes[i]
        if cube >= 0:
            octant = cube
            for axis in range(3):
                octant = 2 * octant + (points[i, axis] / size - keys[cube, axis] >= 0.5)
            groups[i] = octant
            octants[octant] += 1
    count = end = 0
    for octant in range(len(octants)):
        if octant % 8 == 0:
            firsts[octant // 8] = count
        end += octants[octant]
        starts[count] = end
        is_occupied = octants[octant] > 0
        octants[octant] = count
        count += is_occupied
    starts[count], firsts[len(keys)] = end, count
    for i in range(len(points)):
        if groups[i] >= 0:
            group = groups[i] = octants[groups[i]]
            starts[group] -= 1
            for axis in range(3):
                ordered[starts[group], axis] = points[i, axis]
    return count


@helper
def _root(parents: OutIndices, group: int) -> int:
    while parents[group] != group:
        parents[group] = parents[parents[group]]
        group = parents[group]
    return group


@helper
def _touch(points: Image, a: int, a_end: int, b: int, b_end: int, squared: float) -> bool:
    for i in range(a, a_end):
        x, y, z = points[i, 0], points[i, 1], points[i, 2]
        for j in range(b, b_end):
            dx, dy, dz = x - points[j, 0], y - points[j, 1], z - points[j, 2]
            if dx * dx + dy * dy + dz * dz <= squared:
                return True
    return False


@kernel
def join_groups(
    ordered: Image,
    starts: Indices,
    firsts: Indices,
    touching: Pairs,
    tolerance: float,
    parents: OutIndices,
) -> None:
    """Leave in `parents` one root for all the groups that points within `tolerance` link."""
    cubes, squared = len(firsts) - 1, tolerance * tolerance
    is_whole = np.zeros(cubes, np.int64)
    for n in range(cubes + len(touching)):
        # Each cube with itself first. Between two that are whole, one link settles everything.
        one, other = (n, n) if n < cubes else (touching[n - cubes, 0], touching[n - cubes, 1])
        both_whole, links, settled = is_whole[one] & is_whole[other], 0, False
        for a in range(firsts[one], firsts[one + 1]):
            root = _root(parents, a)
            for b in range(a + 1 if n < cubes else firsts[other], firsts[other + 1]):
                second = _root(parents, b)
                if second != root:
                    if not _touch(
                        ordered, starts[a], starts[a + 1], starts[b], starts[b + 1], squared
                    ):
                        continue
                    root, second = min(root, second), max(root, second)
                    parents[second] = root
                    links += 1
                if both_whole:
                    settled = True
                    break
            if settled:
                break
        if n < cubes:
            is_whole[n] = links == firsts[n + 1] - firsts[n] - 1
    for group in range(len(parents)):
        parents[group] = parents[parents[group]]  # a parent always comes first


@kernel
def fit_boxes(points: Image, labels: Indices, boxes: OutImage) -> None:
    """Each label's upright box of least perimeter: x, y, z, two sides, height, first side's yaw.

    Least area would not do: for the two sides of a car that a sensor sees, it ties with a box
    along the diagonal.
    """
    cosines, sines = np.empty(2 * _ANGLES, np.float32), np.empty(2 * _ANGLES, np.float32)
    for n in range(2 * _ANGLES):
        cosines[n], sines[n] = np.cos(n * np.pi / 2 / _ANGLES), np.sin(n * np.pi / 2 / _ANGLES)
    height = len(cosines)  # the column after the directions
    lows = np.full((len(boxes), height + 1), np.inf, np.float32)
    highs = np.full((len(boxes), height + 1), -np.inf, np.float32)
    for i in range(len(points)):
        k, x, y, z = labels[i], points[i, 0], points[i, 1], points[i, 2]
        if k >= 0:
            for n in range(height):
                along = x * cosines[n] + y * sines[n]
                lows[k, n], highs[k, n] = min(lows[k, n], along), max(highs[k, n], along)
            lows[k, height], highs[k, height] = min(lows[k, height], z), max(highs[k, height], z)
    for k in range(len(boxes)):
        low, high, best, least = lows[k], highs[k], 0, np.inf
        for n in range(_ANGLES):
            perimeter = high[n] - low[n] + high[n + _ANGLES] - low[n + _ANGLES]
            if perimeter < least:
                best, least = n, perimeter
        across = best + _ANGLES
        u, v = (low[best] + high[best]) / 2, (low[across] + high[across]) / 2
        boxes[k, 0] = u * cosines[best] + v * cosines[across]
        boxes[k, 1] = u * sines[best] + v * sines[across]
        boxes[k, 2], boxes[k, 5] = (low[height] + high[height]) / 2, high[height] - low[height]
        boxes[k, 3], boxes[k, 4] = high[best] - low[best], high[across] - low[across]
        boxes[k, 6] = best * np.pi / 2 / _ANGLES
