"""Ground segmentation that follows slopes, for a sensor's scans and aerial tiles alike."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranvier.pipeline.model.parameters import require_positive

from ..array_types import Floats, Ints
from . import ground_kernels as kernels
from .arrays import as_points, bounds, in_pieces

CELL = 1.0
THICKNESS = 0.2
MAX_SLOPE = 0.5
_ANCHOR_CELLS = 12  # more than the echo of a car's side covers beneath the road
_ROOF_SHARE = 0.3
_ROUGHNESS = 0.05  # the slope by which ground may depart from its surroundings
_PIECE, _MARGIN = 1024, 64  # cells
_RESULT = np.dtype([("mask", np.bool_), ("height", np.float32)])


class Ground(NamedTuple):
    """What `find_ground` found, for each point."""

    mask: NDArray[np.bool_]
    """[N]: the point is ground."""
    height: Floats
    """[N]: metres above the ground, or NaN for a point that is not finite."""


def find_ground(
    points: ArrayLike,
    *,
    cell: float = CELL,
    thickness: float = THICKNESS,
    max_slope: float = MAX_SLOPE,
) -> Ground:
    """Find the ground among [N, 3] points with z up. The sensor's place and height do not matter.

    The lowest point of each square `cell` is a candidate. Those that roofs, cars and echoes gave
    are weeded out, and a small plane is fitted at each cell to the rest. Ground is what lies
    within `thickness` above it. `max_slope` is the steepest ground, as rise over run.
    """
    require_positive(cell=cell, thickness=thickness, max_slope=max_slope)
    xyz = as_points(points)
    corners = bounds(xyz)
    if (corners[1] - corners[0]).max() <= _PIECE * cell:
        return _find(xyz, corners, cell, thickness, max_slope)

    def find_in(piece: Floats) -> NDArray[Any]:
        result = np.empty(len(piece), _RESULT)
        result["mask"], result["height"] = _find(piece, bounds(piece), cell, thickness, max_slope)
        return result

    whole = in_pieces(find_in, xyz, _PIECE * cell, _MARGIN * cell)
    return Ground(whole["mask"].copy(), whole["height"].copy())


def _find(
    points: Floats, corners: NDArray[np.float64], cell: float, thickness: float, max_slope: float
) -> Ground:
    count = len(points)
    ground = Ground(np.zeros(count, np.bool_), np.empty(count, np.float32))
    if not np.isfinite(corners).all():
        ground.height.fill(np.nan)
        return ground
    columns, rows = ((corners[1] - corners[0]) / cell).astype(int) + 2 * kernels.BORDER + 2
    frame = points, corners[0, 0], corners[0, 1], cell
    grid, owners = np.full((rows, columns), -1, np.int64), np.empty(count, np.int64)
    most = min(count, grid.size)
    floors, places = np.empty((most, 3), np.float32), np.empty((most, 2), np.int64)
    cells = kernels.lowest_points(*frame, grid, owners, floors, places)
    floors, places = floors[:cells], places[:cells]
    planes = _surface(grid, floors, places, thickness, max_slope * cell, _ROUGHNESS * cell)
    kernels.measure_heights(*frame, owners, floors, planes, thickness, ground.mask, ground.height)
    return ground


def _surface(
    grid: Ints, floors: Floats, places: Ints, step: float, rise: float, roughness: float
) -> Floats:
    """[cells, 3]: the ground's height under each floor, and its two slopes."""
    z, spots = floors[:, 2], places[:, 0] * grid.shape[1] + places[:, 1]

    def envelope(heights: Floats, sources: NDArray[np.bool_], rise: float) -> Floats:
        surface = np.full(grid.shape, np.inf, np.float32)
        surface.ravel()[spots[sources]] = heights[sources]
        kernels.lower_envelope(surface, rise)
        lowered: Floats = surface.take(spots)
        return lowered

    patches = np.full(len(z), -1, np.int64)
    kernels.smooth_patches(grid, floors, places, step, rise, patches)
    sizes = np.bincount(patches)[patches]
    # Only a wide patch may overrule others, or one echo from below would disown the road above it.
    is_anchor = sizes >= min(_ANCHOR_CELLS, sizes.max())
    is_high = z > envelope(z, is_anchor, rise) + step + rise
    is_roof = np.bincount(patches, is_high)[patches] > _ROOF_SHARE * sizes
    is_ground = is_anchor & ~is_high & ~is_roof
    if not is_ground.any():
        is_ground = is_anchor & ~is_high

    # Far from any ground, the level is midway between the cones from above and from below.
    planes = np.zeros((len(z), 3), np.float32)
    planes[:, 0] = (envelope(z, is_ground, rise) - envelope(-z, is_ground, rise)) / 2
    kernels.fit_planes(grid, floors, places, is_ground, 3, 0.0, planes)
    is_ground |= ~is_anchor & (np.abs(z - planes[:, 0]) < 2 * step)
    for _ in range(2):
        raised = kernels.stands_out(grid, floors, places, is_ground, planes, step / 2, roughness)
        is_ground &= ~raised
    kernels.fit_planes(grid, floors, places, is_ground, 2, 2.0, planes)
    return planes
