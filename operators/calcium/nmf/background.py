"""What a frame shows when no cell is active: a resting image, and neuropil that glows.

Neuropil is a fine texture, whose brightness is interpolated between knots a few cells apart.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...array_types import Floats
from ..kernels.background_kernels import (
    COARSE,
    adapt_background,
    remove_background,
    spread_knots,
    tents,
)
from ..kernels.filters import blur, shrink
from .offset import estimate_offset

_TEXTURE_DOUBT = 1.0  # how far the texture may lie from the blurred resting image
_KNOT_SPACING = 3.5  # cell diameters; closer knots would begin to explain the cells
_RESTING_BINS = 40
_FADING_BINS = 150


@dataclass(eq=False)
class Background:
    """The model of all light that is no cell's activity."""

    resting: Floats
    texture: Floats
    certainty: Floats
    """The weight behind each pixel of the texture."""
    offset: float
    brightness: float
    spacing: int
    lasting: Floats | None = None
    """The resting image, many minutes behind but bleached alike. `resting` soon takes in the light
    of a cell that fires steadily, and this does not. None until the first `adapt`."""
    noise: float = math.inf
    """Of one pixel in one bin."""
    one_photon: bool = False
    lasting_bins: float = 3000
    """The time in which `lasting` follows `resting`."""

    @property
    def cell_diameter(self) -> float:
        return self.spacing / _KNOT_SPACING

    @classmethod
    def of(cls, movie: Floats, diameter: float, one_photon: bool | None = None) -> Self:
        offset, resting = estimate_offset(movie), movie.mean(0)
        light = blur(resting - np.float32(offset), diameter / 3)
        brightness = max(float(light.mean()), 1e-12)
        texture = np.clip(light / np.float32(brightness), 0.1, 3)
        spacing = round(_KNOT_SPACING * diameter)
        parts = resting, texture, np.zeros_like(resting), offset, brightness, spacing
        return cls(*parts, one_photon=bool(one_photon))

    def expect_noise(self, noise: float) -> None:
        self.noise = noise
        self.certainty[:] = (noise / _TEXTURE_DOUBT) ** 2

    def remove(self, image: Floats, knots: Floats, cells: Floats) -> Floats:
        """Take the background and the cells out of an image, and return the neuropil's glow."""
        down, across = (tents(side, self.spacing) for side in image.shape)
        glow = spread_knots(knots.reshape(len(down), -1), down, across)
        remove_background(image, self.resting, self.texture, glow, cells, image)
        return glow

    def adapt(self, residual: Floats, glow: Floats, bins_seen: int) -> None:
        rate = 1 / min(bins_seen, _RESTING_BINS)
        change = min(max(float(glow[::8, ::8].mean()) / self.brightness, -1.0), 1.0)
        fading = change / _FADING_BINS
        if self.lasting is None:
            self.lasting = self.resting.copy()
        images = self.resting, self.lasting, self.texture, self.certainty
        seen = residual, shrink(residual, COARSE), self.noise, glow
        adapt_background(*seen, rate, 1 / self.lasting_bins, fading, self.offset, *images)
