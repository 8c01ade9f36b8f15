"""Euclidean clusters, and a box around each."""

import numpy as np
from numpy.typing import ArrayLike

from ranvier.pipeline import Boxes, Cloud, InputError
from ranvier.pipeline.model.parameters import require_positive

from ..array_types import Ints
from ..devices import Device
from . import cluster_kernels as kernels
from . import voxel_kernels
from .arrays import as_points
from .voxels import assign

TOLERANCE = 0.5
MIN_POINTS = 10


def find_clusters(
    points: ArrayLike,
    *,
    tolerance: float = TOLERANCE,
    min_points: int = MIN_POINTS,
    device: Device = "cpu",
) -> Ints:
    """Each point's cluster, counted from 0. Points no more than `tolerance` apart share one.

    The result is exact, and needs no thinning first. A point that is not finite, or whose cluster
    has fewer than `min_points`, gets -1. Only the sorting into voxels runs on `device`.
    """
    require_positive(tolerance=tolerance, min_points=min_points)
    xyz = as_points(points)
    cubes, keys = assign(xyz, tolerance, device)
    touching = np.empty((13 * len(keys), 2), np.int64)
    touching = touching[: voxel_kernels.touching_voxels(keys, touching)]
    groups, ordered = np.empty(len(xyz), np.int64), np.empty_like(xyz)
    starts, firsts = np.empty(len(xyz) + 1, np.int64), np.empty(len(keys) + 1, np.int64)
    count = kernels.sort_into_groups(xyz, tolerance, cubes, keys, groups, ordered, starts, firsts)
    roots = np.arange(count)
    kernels.join_groups(ordered, starts, firsts, touching, tolerance, roots)
    is_kept = np.bincount(roots, np.diff(starts[: count + 1])) >= min_points
    numbers = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    labels: Ints = np.append(numbers[roots], -1)[groups]
    return labels


def fit_boxes(cloud: Cloud, labels: ArrayLike) -> Boxes:
    """The upright box of least perimeter around each cluster, turned in steps of 2.8 degrees."""
    clusters = np.ascontiguousarray(labels, np.int64)
    if clusters.shape != (len(cloud),):
        raise InputError(f"there are {len(cloud)} points, but the labels are {clusters.shape}")
    counts = np.bincount(np.maximum(clusters, -1) + 1)[1:]
    if not counts.all():
        raise InputError(f"clusters must count from 0 with no gap, but {counts.argmin()} is empty")
    fitted = np.empty((len(counts), 7), np.float32)
    kernels.fit_boxes(as_points(cloud.points), clusters, fitted)
    is_across = fitted[:, 4] > fitted[:, 3]
    sizes = np.where(is_across[:, None], fitted[:, [4, 3, 5]], fitted[:, 3:6])
    yaws = np.where(is_across, fitted[:, 6] - np.pi / 2, fitted[:, 6])
    centres = fitted[:, :3].astype(np.float64) + cloud.origin
    return Boxes(centres, sizes, yaws, counts, cloud.index, cloud.time)
