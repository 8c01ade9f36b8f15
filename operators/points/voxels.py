"""Thinning a cloud to one point for each cube of a grid."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ranvier.pipeline.model.parameters import require_positive

from ..array_types import Floats, Ints
from ..devices import Device, choose_device
from . import voxel_kernels as kernels
from .arrays import as_points


class Voxels(NamedTuple):
    """The M occupied voxels of N points."""

    centroids: Floats
    """[M, 3], in the order of each voxel's first point."""
    counts: Ints
    """[M]: points in the voxel."""
    owners: Ints
    """[N]: each point's voxel, or -1 for a point that is not finite."""


def voxel_grid(points: ArrayLike, size: float, device: Device = "cpu") -> Voxels:
    """The centroid of the points in each cube of side `size`. A cube has a corner at (0, 0, 0).

    A GPU gives the same voxels in the same order. Raises InputError if it is not there.

    >>> voxel_grid([[0, 0, 0], [0.5, 0, 0], [np.nan, 0, 0], [7, 0, 0]], 1.0).owners.tolist()
    [0, 0, -1, 1]
    """
    require_positive(size=size)
    xyz = as_points(points)
    if choose_device(device, "numba") == "cuda" and len(xyz):
        from . import voxel_cuda

        return Voxels(*voxel_cuda.average(xyz, size))
    owners, keys = assign(xyz, size)
    voxels = Voxels(np.empty((len(keys), 3), np.float32), np.zeros(len(keys), np.int64), owners)
    kernels.average_voxels(xyz, owners, voxels.centroids, voxels.counts)
    return voxels


def assign(points: Floats, size: float, device: Device = "cpu") -> tuple[Ints, Ints]:
    """Each point's voxel, and [M, 3]: each voxel's place on the grid."""
    if choose_device(device, "numba") == "cuda" and len(points):
        from . import voxel_cuda

        return voxel_cuda.assign(points, size)
    owners, keys = np.empty(len(points), np.int64), np.empty((len(points), 3), np.int64)
    return owners, keys[: kernels.assign_voxels(points, size, owners, keys)]
