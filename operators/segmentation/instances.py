"""From a network's output to a label image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..array_types import Floats, Ints
from .instance_kernels import find_basins, rate_basins

Labels = NDArray[np.int32]
_STEP = 1.5
_CENTRE_REACH = 2
_NECK = 1.0
"""A shape is cut where it is this many pixels nearer to its edge than the bulges on both sides."""


def follow_directions(
    fields: Floats, least: float, min_confidence: float, coarseness: float = 1.0
) -> Ints:
    """`fields` is [3, H, W], enlarged `coarseness` times from what the network gave."""
    basins = np.empty(fields[0].size, np.int64)
    step, reach = _STEP * coarseness, round(_CENTRE_REACH * coarseness)
    confidence = np.empty(1 + find_basins(fields, least, step, reach, basins), np.float32)
    rate_basins(fields, basins, confidence)
    kept: Ints = (np.arange(len(confidence)) * (confidence >= min_confidence))[basins]
    return kept.reshape(fields.shape[1:])


def split_at_necks(inside: NDArray[np.bool_]) -> Ints:
    """For a model that tells only objects from background: a watershed on the distance map."""
    from skimage import measure, morphology, segmentation  # the shipped network needs none

    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(np.pad(inside, 1)), 1.0)
    bulges = morphology.local_maxima(morphology.reconstruction(depth - _NECK, depth))[1:-1, 1:-1]
    parts = segmentation.watershed(-depth[1:-1, 1:-1], measure.label(bulges & inside), mask=inside)
    # Thin shapes have no bulge, and stay whole.
    return np.asarray(measure.label(np.where(inside, parts + 1, 0)), np.int64)


def without_specks(labels: NDArray[Any], min_area: int) -> Labels:
    """Objects of at least that many pixels, numbered from 1."""
    is_kept = np.bincount(labels.ravel()) >= min_area
    is_kept[0] = False
    kept: Labels = (np.cumsum(is_kept) * is_kept).astype(np.int32)[labels]
    return kept
