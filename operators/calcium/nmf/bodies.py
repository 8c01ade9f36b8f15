"""Telling a cell body from neurites, by which of the two explains an unsmoothed footprint better.

The moments of a faint footprint say little, since smoothing makes a round blob of any bouton or
crossing. A fit of whole shapes uses every pixel, and does not depend on where an outline is drawn.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats
from ..kernels.filters import resample
from ..kernels.patches import products

# Lengths are in cell diameters.
_GRID = 12
_STEP = 1 / 6
_PLACES = np.linspace(-0.3, 0.3, 7).tolist()
_RADII = (0.36, 0.44, 0.52, 0.62)
_NUCLEI = (0.0, 0.65)  # how much darker the middle is
_EDGE = 0.06
_NEURITE_WIDTH = 0.125
_NEURITE_LENGTHS = (_NEURITE_WIDTH, 0.3, 0.7)
_DIRECTIONS = 8
_EVEN_MATCH = 0.9  # a rival this good makes it doubtful; a plain disc's best rival reaches 0.75
_FAINT = 20.0  # the strength at which a footprint and its body are trusted alike
_MOST_SPILL = 0.2


class Body(NamedTuple):
    """The disc or ring that fits a footprint best, and how well it does."""

    y: float
    x: float
    """Its centre in the patch, in pixels."""
    radius: float
    """In cell diameters."""
    nucleus: float
    strength: float
    """Its light over that of the surround, in standard deviations."""
    rival: float
    """The strength of the best bouton or piece of neurite, over the body's."""
    misfit: float
    """The same in what the body leaves unexplained."""
    evenness: float
    """The light of its dimmest side over its mean."""
    spill: float
    """The light around it over its mean. Neuropil has no edge."""
    anatomy: float
    """How well it shows at rest, as a ring or a bright disc, over the contrast around it."""

    @property
    def likeness(self) -> float:
        """Log odds that this is a cell and not a neurite or neuropil. A typical cell has 0 to 2.

        Anatomy can only add to them, since many cells do not show at rest.
        """
        return (
            10 * (_EVEN_MATCH - self.rival)
            - 3 * self.misfit
            - 2 * min(max(0.7 - self.evenness, -0.3), 1.7)
            - 8 * max(self.spill - 0.1, 0)
            + 0.6 * max(self.anatomy, 0)
        )

    def steady(self, estimate: Floats, diameter: float, share: float) -> Floats:
        """The estimate, drawn towards this body as far as it is too faint to be trusted alone.

        Left alone, a faint cell's footprint drifts onto the neurites that flash through it.
        `share` is the part of the estimate that is new, since the rest has been drawn already.
        """
        pixels = np.arange(len(estimate), dtype=np.float32)
        distance = np.hypot(pixels[:, None] - self.y, pixels - self.x) / diameter
        model = _ring(distance, self.radius, self.nucleus)
        model *= (model * estimate).sum() / (model * model).sum()
        doubt = share / (1 + (self.strength / _FAINT) ** 2)
        return np.asarray(estimate + doubt * (model - estimate), np.float32)

    @property
    def needs_steadying(self) -> bool:
        """Whether it is faint, and plainly a body. Anything else would be made to look like one."""
        return self.strength < 3 * _FAINT and self.rival < _EVEN_MATCH and self.spill < _MOST_SPILL


def fit_body(
    estimate: Floats, noise: float, resting: Floats, y: float, x: float, diameter: float
) -> Body:
    """Fit near (y, x) of a footprint's raw estimate, whose pixels have this noise."""
    bodies, neurites, sizes, regions = _models()
    step = _STEP * diameter
    grid = resample(estimate, y, x, step, _GRID).ravel()
    fits = products(bodies, grid)
    best = int(fits.argmax())
    fit, (down, across, radius, nucleus) = max(float(fits[best]), 1e-20), sizes[best]
    rival = float(products(neurites, grid).max()) / fit
    misfit = float(products(neurites, grid - fit * bodies[best]).max()) / fit
    *sides, mean, around, _ = products(regions[best], grid).tolist()
    evenness, spill = (min(sides) / mean, around / mean) if mean > 0 else (0.0, 1.0)
    rest = resample(resting - resting.mean(), y, x, step, _GRID).ravel()
    disc, surround, ring = products(regions[best, -3:], rest).tolist()
    anatomy = max(ring, (disc - surround) / 2) * _GRID / (math.sqrt(rest @ rest) or 1)
    place = y + down * diameter, x + across * diameter, radius, nucleus
    return Body(*place, fit * step / noise, rival, misfit, evenness, spill, anatomy)


def _ring(distance: NDArray[Any], radius: float, nucleus: float) -> NDArray[Any]:
    outer, inner = (0.5 - 0.5 * np.tanh((distance - r) / (2 * _EDGE)) for r in (radius, radius / 2))
    return np.asarray(outer * (1 - nucleus * inner))


@functools.cache
def _models() -> tuple[Floats, Floats, list[tuple[float, float, float, float]], Floats]:
    """Bodies and neurites on the grid; and each body's measures, and weights over its regions."""
    rows, columns = (np.indices((_GRID, _GRID)).reshape(2, -1) - (_GRID - 1) / 2) * _STEP
    turns = np.arange(_DIRECTIONS)[:, None] * np.pi / _DIRECTIONS
    bodies, neurites, sizes, regions = [], [], [], []
    for y, x in itertools.product(_PLACES, _PLACES):
        distance, bearing = np.hypot(rows - y, columns - x), np.arctan2(rows - y, columns - x)
        facing = np.maximum(np.cos(bearing - 2 * turns) - 0.5, 0)
        for radius, nucleus in itertools.product(_RADII, _NUCLEI):
            bodies.append(_ring(distance, radius, nucleus))
            sizes.append((y, x, radius, nucleus))
            disc, rim = _ring(distance, radius, 0), _ring(distance, radius, 1)
            around = np.abs(distance - radius - 0.3) < 0.15
            weights = np.vstack([rim * facing, disc, around, rim, disc - rim])
            weights /= weights.sum(1, keepdims=True)
            regions.append([*weights[:-2], weights[-2] - weights[-1]])
        along, aside = distance * np.cos(bearing - turns), distance * np.sin(bearing - turns)
        for length in _NEURITE_LENGTHS:
            pieces = np.exp(-0.5 * ((along / length) ** 2 + (aside / _NEURITE_WIDTH) ** 2))
            neurites += list(pieces[:1] if length == _NEURITE_WIDTH else pieces)
    return _contrasts(bodies), _contrasts(neurites), sizes, np.array(regions, np.float32)


def _contrasts(shapes: list[NDArray[Any]]) -> Floats:
    """Rows of unit length that are blind to an even glow."""
    rows = np.array(shapes) - np.mean(shapes, 1, keepdims=True)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)
