"""Turning a user's masks into footprints."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ranvier.pipeline import InputError

from ...array_types import Floats

Seed = tuple[int, int, Floats]
"""The (y, x) of a mask's bounding box, and the weights inside it."""


def read_masks(masks: NDArray[Any]) -> list[Seed]:
    """From a label image, in the order of its labels, or from a stack [K, H, W] of weights."""
    if masks.ndim not in (2, 3) or masks.dtype.kind not in "biuf":
        raise InputError(
            f"masks must be a label image [H, W] or a stack [K, H, W], not {masks.dtype} "
            f"of shape {masks.shape}"
        )
    if not (np.isfinite(masks).all() and (masks >= 0).all()):
        raise InputError("masks must hold no negative, infinite or NaN values")
    if masks.ndim == 3:
        return [_crop(mask, number) for number, mask in enumerate(masks)]
    if (masks != np.round(masks)).any():
        raise InputError("a label image holds whole numbers; give weights as a stack [K, H, W]")
    if masks.dtype == bool:
        masks = scipy.ndimage.label(masks)[0]
    # Numbered afresh, since `find_objects` makes room for every number up to the highest.
    numbers = np.searchsorted(np.union1d(0, masks), masks)
    return [
        (rows.start, columns.start, (numbers[rows, columns] == number).astype(np.float32))
        for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(numbers), 1)
    ]


def _crop(mask: NDArray[Any], number: int) -> Seed:
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if not len(rows):
        raise InputError(f"mask {number} is empty")
    box = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return int(rows[0]), int(columns[0]), box.astype(np.float32)
