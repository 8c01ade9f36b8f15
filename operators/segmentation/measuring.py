"""A table of the objects in a label image."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.base.errors import suggest

from .intensity import to_grey

PROPERTIES = (
    "area",
    "axis_major_length",
    "axis_minor_length",
    "eccentricity",
    "intensity_mean",
    "intensity_max",
)
_FURTHER = (
    "area_bbox area_convex area_filled bbox centroid_weighted equivalent_diameter_area "
    "euler_number extent feret_diameter_max intensity_min intensity_std moments_hu orientation "
    "perimeter perimeter_crofton solidity"
).split()


def check_properties(properties: Sequence[str]) -> None:
    known = [*PROPERTIES, *_FURTHER]
    for name in properties:
        if name not in known:
            raise InputError(f"there is no measurement '{name}'. {suggest(str(name), known)}")


def compact(labels: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """The ids in use, rising, and the image with 1 for the first, 2 for the second and so on."""
    if labels.ndim != 2 or labels.dtype.kind not in "iu":
        raise InputError(f"labels must be 2-D integers, not {labels.dtype} of shape {labels.shape}")
    inside = labels > 0
    values = labels[inside]
    ids = np.unique(values)
    dense = np.zeros(labels.shape, np.int32)
    dense[inside] = ids.searchsorted(values) + 1
    return ids.astype(np.int64), dense


def measure_objects(
    labels: NDArray[Any], pixels: NDArray[Any], properties: Sequence[str] = PROPERTIES
) -> dict[str, NDArray[Any]]:
    """Columns with a row per object: `id`, `y`, `x`, `at_edge`, then scikit-image's `properties`.

    Lengths are in pixels and intensities in the frame's units, of the mean colour for RGB.
    """
    check_properties(properties)
    ids, dense = compact(labels)
    grey = to_grey(pixels)
    if grey.shape != labels.shape:
        raise InputError(f"a frame of shape {pixels.shape} has labels of {labels.shape}")
    names = tuple(dict.fromkeys(("centroid", *properties)))
    table = _table(dense, grey, names) if len(ids) else dict(_no_rows(names))
    rim = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    y, x = table.pop("centroid-0"), table.pop("centroid-1")
    return {"id": ids, "y": y, "x": x, "at_edge": np.isin(ids, rim), **table}


def _table(
    labels: NDArray[Any], grey: NDArray[Any], names: tuple[str, ...]
) -> dict[str, NDArray[Any]]:
    from skimage.measure import regionprops_table  # here, so that the network runs without it

    table: dict[str, NDArray[Any]] = regionprops_table(labels, grey, names)
    return table


@functools.cache
def _no_rows(names: tuple[str, ...]) -> dict[str, NDArray[Any]]:
    """scikit-image finds the columns from a one-pixel object, of which some measures warn."""
    square = np.ones((3, 3), np.int32)
    table = _table(square, square.astype(np.float32), names)
    return {name: column[:0] for name, column in table.items()}
