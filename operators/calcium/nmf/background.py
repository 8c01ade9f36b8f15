"""What a frame shows when no cell is active: a resting image, and neuropil that glows.

Neuropil is a fine texture, whose brightness is interpolated between knots a few cells apart.
In a one-photon movie, light from out of focus changes at every scale, so the knots lie about one
cell apart and each is tied to its neighbours.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ranvier.pipeline import notice

from ...array_types import Floats
from ..kernels.background_kernels import (
    COARSE,
    adapt_background,
    remove_background,
    spread_knots,
    tents,
)
from ..kernels.filters import blur, shrink
from ..kernels.optics import is_one_photon
from .offset import estimate_offset

_RESTING_BINS = 40
_FADING_BINS = 150


class _Model(NamedTuple):
    """Lengths are in cell diameters."""

    spacing: float
    """Of the knots. Close ones would explain the cells, were they not tied."""
    stiffness: float
    """The area in which an error costs as much as a difference of that size between two knots."""
    blur: float
    """Of the resting image, to give the first texture."""
    doubt: float
    """How far the texture may lie from that."""


_TWO_PHOTON = _Model(spacing=3.5, stiffness=0.0, blur=1 / 3, doubt=1.0)
# Vessels and the lens shade all the light alike, so the resting image is nearly the texture.
_ONE_PHOTON = _Model(spacing=1.2, stiffness=0.06, blur=0.05, doubt=0.1)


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
        return self.spacing / self._model.spacing

    @property
    def stiffness(self) -> float:
        """The weight, in pixels, of the squared difference between neighbouring knots."""
        return self._model.stiffness * self.cell_diameter**2

    @property
    def _model(self) -> _Model:
        return _ONE_PHOTON if self.one_photon else _TWO_PHOTON

    @classmethod
    def of(cls, movie: Floats, diameter: float, one_photon: bool | None = None) -> Self:
        """From the first bins, which also choose the model if `one_photon` is None."""
        offset, resting = estimate_offset(movie), movie.mean(0)
        if one_photon is None and (one_photon := is_one_photon(movie, diameter, offset)):
            notice(
                "Most of the light is out of focus, so this is taken for a one-photon movie. ΔF/F "
                "counts that light in F, and is small. Set one_photon to decide yourself.",
                topic="one-photon",
            )
        if one_photon:  # its changing background passes for noise, and makes the guess too high
            offset = min(offset, 0.0)
        model = _ONE_PHOTON if one_photon else _TWO_PHOTON
        light = blur(resting - np.float32(offset), model.blur * diameter)
        brightness = max(float(light.mean()), 1e-12)
        texture = np.clip(light / np.float32(brightness), 0.1, 3)
        spread = np.ptp(movie, axis=0)
        texture[spread < 0.01 * spread.mean()] = 0.01  # a border that was filled in does not glow
        spacing = round(model.spacing * diameter)
        parts = resting, texture, np.zeros_like(resting), offset, brightness, spacing
        return cls(*parts, one_photon=bool(one_photon))

    def expect_noise(self, noise: float) -> None:
        self.noise = noise
        self.certainty[:] = (noise / self._model.doubt) ** 2

    def expect_decay(self, decay: float) -> None:
        """Make `lasting` follow over a quarter of an hour at least, however short a bin is."""
        self.lasting_bins *= max(0.5 / decay, 1)

    def remove(self, image: Floats, knots: Floats, cells: Floats) -> Floats:
        """Take the background and the cells out of an image, and return the neuropil's glow."""
        down, across = (tents(side, self.spacing) for side in image.shape)
        glow = spread_knots(knots.reshape(len(down), -1), down, across)
        remove_background(image, self.resting, self.texture, glow, cells, image)
        return glow

    def adapt(self, residual: Floats, glow: Floats, bins_seen: int) -> None:
        rate = 1 / min(bins_seen, _RESTING_BINS)
        level = float(glow[::8, ::8].mean())
        change = min(max(level / self.brightness, -1.0), 1.0)
        fading = change / _FADING_BINS
        if self.lasting is None:
            self.lasting = self.resting.copy()
        if self.one_photon:
            # Uneven bleaching would strain the ties for good. And close knots follow a cell's
            # scattered light, from which the texture would learn the cell's shape.
            self.resting += np.float32(rate) * self.texture * (glow - np.float32(level))
            glow = np.full_like(glow, level)
        images = self.resting, self.lasting, self.texture, self.certainty
        seen = residual, shrink(residual, COARSE), self.noise, glow
        adapt_background(*seen, rate, 1 / self.lasting_bins, fading, self.offset, *images)
