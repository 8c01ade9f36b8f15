"""Telling whether the light has come on yet."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats

_FADE = 0.97
_GLOW = 2.0  # times a pixel's noise; stronger shading is that of light
_FIXED = 4.0  # times its noise, which no camera's fixed pattern reaches


@dataclass(eq=False)
class Darkness:
    """A sum of frames that seem dark, which shows a dim scene that no one of them does."""

    _sum: Floats | float = 0.0
    _weight: float = 0.0

    def goes_on(self, pixels: NDArray[Any], noise: float) -> bool:
        """Add a frame. `noise` is from one row to the next, so it includes any fine pattern."""
        image = pixels.astype(np.float32)
        if self._weight and _FIXED * (image - self._sum / self._weight).std() < noise:
            return False
        self._sum, self._weight = _FADE * self._sum + image, _FADE * self._weight + 1
        return is_featureless(self._sum, glow=math.inf)


def is_featureless(pixels: NDArray[Any], glow: float = _GLOW) -> bool:
    """Whether a frame shows nothing but a detector's noise and fixed pattern.

    Each row, column and pixel may have a level of its own, and noise may be smeared along the rows.
    """
    side = min(8, min(pixels.shape) // 8)
    down, across = (length // side for length in pixels.shape)
    image = pixels[: down * side, : across * side].astype(np.float32)
    strips = image.reshape(down, side, across, side).mean(3)
    shading = float(strips.mean(1).var())
    strips -= strips.mean(2, keepdims=True)
    strips -= strips.mean((0, 1))
    between, within = side * float(strips.mean(1).var()), float(strips.var(1, ddof=1).mean())
    is_shaded = shading > glow**2 * within * side
    return not is_shaded and between <= within * (1 + 6 * math.sqrt(2 / (down * across)))
