"""Measuring the round things that light up in one bin, whatever their size."""

import numpy as np

from ...array_types import Floats
from ..kernels.filters import blur, shrink
from .outlines import RAYS, fit_outlines, peaks, read_rays

_SIZES = (6.0, 8.5)  # pixels across, looked for in each halving of the image
_SMALLEST, _LARGEST = 4.2, 70.0
_CLEAR = 5.0  # standard deviations of the image at that size
_PIXELS_A_FLASH = 4000  # bounds the work in a large, busy frame
_STEP = 0.15
_PLACES = _STEP * np.arange(17, dtype=np.float32)
_INSIDE, _AFAR = 6, 12  # of those places
_FOOT = 0.35  # of the height, where the width is taken
_RAGGED = 0.2  # of the height; pieces of dendrite and of neuropil depart from round by more


def find_flashes(change: Floats) -> Floats:
    """Rows of (y, x, diameter, weight, crispness), for an image of change whose noise is even.

    The weight is 1 for a strong and evenly round flash. Crispness is 1 for an edge like a cell's
    in a two-photon movie, and 0 for a bell, which may be a bright dot or a cell out of focus.
    """
    found, factor = [np.zeros((0, 5), np.float32)], 1
    most = max(change.size // _PIXELS_A_FLASH, 16)
    while min(change.shape) >= 2 * _SIZES[0]:
        for size in (_SMALLEST, *_SIZES) if factor == 1 else _SIZES:
            if size * factor < _LARGEST and 2 * size <= min(change.shape):
                flashes = _of_size(change, size, most)
                flashes[:, :3] *= factor
                flashes[:, :2] += (factor - 1) / 2
                found.append(flashes)
        change, factor = shrink(change, 2), 2 * factor
    return np.concatenate(found)


def _of_size(change: Floats, size: float, most: int) -> Floats:
    fine = blur(change, size / 10)
    response = blur(fine, size / 4)
    response -= blur(response, size / 2.5)
    some = np.abs(response[::3, ::3])
    # Where nothing changes at all, as in a blank border, there is no noise to go by.
    spread = 1.48 * float(np.median(some[some >= 1e-3 * some.mean()]))
    places = peaks(response, np.full((1, 1), _CLEAR * spread, np.float32), 1)
    if not len(places):
        return np.zeros((0, 5), np.float32)
    heights = response[tuple(places.astype(int).T)]
    best = np.argsort(-heights, kind="stable")[:most]
    starts = np.column_stack([places[best], 2 * heights[best]])
    outlines = fit_outlines(fine, starts, size / 2, False, 0.0)
    widths, raggedness, steepness = _shapes(read_rays(fine, outlines, _PLACES))
    widths *= 2 * outlines[:, 2]
    strength = np.minimum(heights[best] / (1.6 * _CLEAR * spread), 1)
    weights = strength * np.minimum((_RAGGED + 0.03 - raggedness) / 0.1, 1)
    # The foot of a disc lies outside its edge, and that of a bell a little inside its rim.
    diameters = widths / (0.72 + 0.65 * steepness.clip(0, 1))
    crispness = ((steepness - 0.42) / 0.13).clip(0, 1)
    flashes = np.column_stack([outlines[:, :2], diameters, weights, crispness])
    return flashes[(raggedness < _RAGGED) & (0.75 * size < widths) & (widths < 1.6 * size)]


def _shapes(readings: Floats) -> tuple[Floats, Floats, Floats]:
    """The radius of each flash's foot, how far it is from round, and how steep its edge is."""
    profiles = np.sort(readings, 2)[:, :, RAYS // 4 : -RAYS // 4].mean(2)
    floors = profiles[:, _AFAR:].mean(1, keepdims=True)
    heights = np.maximum(profiles[:, :_INSIDE].max(1, keepdims=True) - floors, 1e-9)
    errors = np.square(readings - profiles[:, :, None]).mean(2)[:, : _AFAR + 1]
    raggedness = np.sqrt(np.average(errors, 1, _PLACES[: _AFAR + 1])) / heights[:, 0]
    profiles = (profiles - floors) / heights
    is_past_top = np.arange(len(_PLACES)) > profiles[:, :_INSIDE].argmax(1, keepdims=True)
    foot = ((profiles < _FOOT) & is_past_top).argmax(1).clip(1)
    above, below = (profiles[np.arange(len(foot)), at] for at in (foot - 1, foot))
    radii = _STEP * (foot - (_FOOT - below) / np.maximum(above - below, 1e-6))
    return radii.astype(np.float32), raggedness, profiles[:, 5] - profiles[:, 8]
