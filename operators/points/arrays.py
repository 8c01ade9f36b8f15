"""What the point algorithms accept, and how they cut a large cloud into pieces."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.pipeline import InputError

from ..array_types import Floats, Image
from ..numba_tools.kernels import kernel

_FLOAT32_REACH = 16384.0  # metres; from here on float32 is coarser than a millimetre


def as_points(points: ArrayLike) -> Floats:
    """[N, 3] float32. Refuses coordinates that narrowing would spoil."""
    array = np.asarray(points)
    if array.shape[1:] != (3,) or array.dtype.kind not in "fiu":
        raise InputError(f"points must be [N, 3] numbers, not {array.shape} {array.dtype}")
    if array.dtype != np.float32 and (np.abs(array[np.isfinite(array)]) > _FLOAT32_REACH).any():
        raise InputError(
            "these look like map coordinates, which float32 would round; subtract an origin, or "
            "use Cloud.from_xyz(xyz).points"
        )
    return np.ascontiguousarray(array, np.float32)


@kernel
def bounds(points: Image) -> NDArray[np.float64]:
    """[2, 2]: the least and the greatest (x, y) of the finite points. Infinite if none is."""
    west = south = np.float32(np.inf)
    east = north = np.float32(-np.inf)
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        if abs(x) + abs(y) + abs(points[i, 2]) < np.inf:
            west, east, south, north = min(west, x), max(east, x), min(south, y), max(north, y)
    return np.array(((west, south), (east, north)), np.float64)


def in_pieces(
    function: Callable[[Floats], NDArray[Any]], points: Floats, side: float, margin: float
) -> NDArray[Any]:
    """A value for each point, from calls on pieces at most `side` wide that overlap by `margin`.

    So memory follows the points, however far a stray one lies from the rest. Columns after
    x, y and z travel along.
    """
    low, high = bounds(points)
    axis = int(np.argmax(high - low))
    if high[axis] - low[axis] <= side:
        return function(points)
    beyond = points[:, axis].astype(np.float64) - (low[axis] + high[axis]) / 2
    is_second = beyond > 0
    seen_first, seen_second = ~(beyond > margin), beyond > -margin
    first = in_pieces(function, points[seen_first], side, margin)
    values = np.empty(len(points), first.dtype)
    values[seen_first] = first
    second = in_pieces(function, points[seen_second], side, margin)
    values[is_second] = second[is_second[seen_second]]
    return values
