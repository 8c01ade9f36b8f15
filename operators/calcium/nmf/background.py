"""What a frame shows when no cell is active: a resting image, and neuropil that glows.

Neuropil is a fine texture, whose brightness is interpolated between knots a few cells apart.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...array_types import Floats
from ..kernels.background_kernels import adapt_background, remove_background, spread_knots, tents
from ..kernels.filters import blur

_TEXTURE_DOUBT = 1.0  # how far the texture may lie from the blurred resting image
_KNOT_SPACING = 3.5  # cell diameters; closer knots would begin to explain the cells
_RESTING_BINS = 40
_FADING_BINS = 150
_GROUPS = 12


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

    @classmethod
    def of(cls, movie: Floats, diameter: float) -> Self:
        offset, resting = estimate_offset(movie), movie.mean(0)
        light = blur(resting - np.float32(offset), diameter / 3)
        brightness = max(float(light.mean()), 1e-12)
        texture = np.clip(light / np.float32(brightness), 0.1, 3)
        spacing = round(_KNOT_SPACING * diameter)
        return cls(resting, texture, np.zeros_like(resting), offset, brightness, spacing)

    def expect_noise(self, noise: float) -> None:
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
        adapt_background(
            residual, glow, rate, fading, self.offset, self.resting, self.texture, self.certainty
        )


def estimate_offset(movie: Floats) -> float:
    """The pixel value of darkness, from how shot noise grows with brightness.

    The variance is gain × (mean - offset), so a line through pixels of different brightness meets
    zero at the offset. Where the view is too even to draw that line, the offset is taken as 0.
    It never lies above the darkest pixels.
    """
    stride = max(round((movie[0].size / 30_000) ** 0.5), 1)
    sample = movie[:, ::stride, ::stride].reshape(len(movie), -1).astype(np.float64)
    # Grouped by other bins than those that are measured, or noise would flatten the line.
    order = np.argsort(sample[::3].mean(0), kind="stable")
    first, second = sample[1::3], sample[2::3]
    first = first[: len(second)]
    groups = np.array_split(order, _GROUPS)
    means = np.array([(first[:, g] + second[:, g]).mean() / 2 for g in groups])
    spreads = np.array([np.median((first[:, g] - second[:, g]) ** 2) for g in groups])
    darkest = float(np.percentile(sample.mean(0), 0.5))
    if np.ptp(means) > 0 and np.ptp(spreads) > 0 and np.corrcoef(means, spreads)[0, 1] > 0.9:
        gain, intercept = np.polyfit(means, spreads, 1)
        return min(float(-intercept / gain), darkest)
    return min(0.0, darkest)
