"""A cloud at several scales, with the neighbours and local shape that the segmenter reads.

Nothing here changes when the cloud is turned about z, apart from where the voxels fall.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..array_types import Floats, Ints
from .voxels import voxel_grid

SIZES = (0.15, 0.6, 1.5, 4.0)  # metres; the first only evens out very dense clouds
_NEIGHBOURS = (8, 10, 12, 12)
FEATURES, RELATIONS = 13, 5


class Level(NamedTuple):
    """A cloud thinned to M points, at one voxel size."""

    owners: Ints
    """For each point of the finer level, or of the cloud, its point here."""
    features: Floats
    """[M, FEATURES]: height above the ground, and the neighbourhood's shape."""
    neighbours: Ints
    """[M, K], the point itself first."""
    relations: Floats
    """[M, K, RELATIONS]: where each neighbour lies."""


def build_pyramid(points: Floats, heights: Floats) -> list[Level]:
    """`points` must be finite, and at least one."""
    levels = []
    for size, count in zip(SIZES, _NEIGHBOURS, strict=True):
        points, counts, owners = voxel_grid(points, size)
        heights = (np.bincount(owners, heights) / counts).astype(np.float32)
        _, neighbours = cKDTree(points, balanced_tree=False).query(points, count)
        # With too few points, SciPy fills up with an index past the end.
        neighbours = np.where(neighbours < len(points), neighbours, neighbours[:, :1])
        offsets = (points[neighbours] - points[:, None]) / np.float32(max(size, 0.3))
        features, relations = _describe(np.clip(offsets, -8, 8), heights)
        levels.append(Level(owners, features, neighbours, relations))
    return levels


def _describe(offsets: Floats, heights: Floats) -> tuple[Floats, Floats]:
    middle = offsets.mean(axis=1)
    centred = offsets - middle[:, None]
    variances, axes = np.linalg.eigh(centred.transpose(0, 2, 1) @ centred / offsets.shape[1])
    thin, wide, long = np.sqrt(np.maximum(variances, 0)).T + np.float32(1e-3)
    normals = axes[:, :, 0] * np.where(axes[:, 2:, 0] < 0, np.float32(-1), np.float32(1))
    rises, off_plane = offsets[:, :, 2], (offsets @ normals[:, :, None])[:, :, 0]
    features = [
        np.tanh(heights / 0.3),
        np.tanh(heights / 2),
        np.tanh(heights / 8),
        thin / long * 2,
        wide / long,
        np.log(thin + 0.01) / 2 + 1,
        np.log(long + 0.1),
        normals[:, 2],
        np.abs(axes[:, 2, 2]),
        np.tanh(3 * middle[:, 2]),
        np.tanh(3 * rises.min(axis=1)),
        np.tanh(3 * rises.max(axis=1)),
        np.tanh(5 * off_plane.mean(axis=1)),
    ]
    relations = [
        np.hypot(offsets[:, :, 0], offsets[:, :, 1]) / 2,
        rises / 2,
        np.tanh(4 * rises),
        np.tanh(4 * np.abs(off_plane)),
        np.abs(normals[:, None, 2] * off_plane - rises) / 2,
    ]
    return np.stack(features, axis=-1), np.stack(relations, axis=-1)
