"""Telling a one-photon movie from a two-photon one by its first bins."""

import numpy as np

from ...array_types import Floats
from .filters import blur, shrink

# The most detail that a one-photon movie shows, as shares of what the names say.
_OF_PIXEL_VALUE = 0.017
_OF_LIGHT = 0.028  # looser, since a background that changes makes the offset read high
_OF_SHADING, _OF_SWELL = 0.035, 0.3


def is_one_photon(bins: Floats, diameter: float, offset: float) -> bool:
    """Whether most of the light comes from out of focus.

    A two-photon microscope cuts a thin section with few photons, so its grain and noise make
    detail finer than a cell. Under out-of-focus light that detail is slight. A large offset could
    mimic this, so the detail must also be slight beside the view's broad shading and its swell
    from bin to bin, which no offset touches.
    """
    step = max(round(diameter / 2), 1)
    broad = np.array([blur(shrink(image, step), diameter / step) for image in bins])
    shading = broad.mean(0)
    dim, bright = np.percentile(shading, [5, 95])
    # The view through a lens may fill only a part of the frame.
    is_lit = shading >= (dim + bright) / 2
    details = [
        shrink(abs(blur(image, 0.06 * diameter) - blur(image, 0.18 * diameter)), step)[is_lit]
        for image in bins[::4]
    ]
    detail = np.median(details)
    level, swell = np.median(shading[is_lit]), np.median(broad.std(0)[is_lit])
    return bool(
        detail < _OF_PIXEL_VALUE * level
        and detail < _OF_LIGHT * (level - offset)
        and detail < _OF_SHADING * (bright - dim) + _OF_SWELL * swell
    )
