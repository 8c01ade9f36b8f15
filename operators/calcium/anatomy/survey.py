"""Pooling the sizes of cell bodies at rest and of flashes into one typical diameter."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from ...array_types import Floats
from ..kernels.filters import blur
from .bodies import find_bodies
from .flashes import find_flashes

_LADDER = (4.5 * 1.5 ** np.arange(7)).tolist()
_RESTING_BINS = 40
_MOST_SOURCES = 1500
_MANY_BODIES, _COVERED = 12, 0.03  # and the share of the view that they cover
_SAME_SIZE = 0.2  # the spread of the logarithm of one tissue's diameters, as measured
_SOFT = 0.6  # the vote of a flash with no crisp edge


class Estimate(NamedTuple):
    """The size that accounts for the most area among all that was seen."""

    diameter: float
    support: float
    """How many distinct things have about that size. Each counts for 1 if it was seen clearly."""
    crisp: float
    """The part of that which had an edge or a nucleus, and so was no bright dot."""


@dataclass(eq=False)
class SizeSurvey:
    """Keeps the place and size of each distinct round thing that the bins have shown."""

    resting: Floats
    noise: Floats
    """Of one bin, in each pixel's neighbourhood."""
    bins: int = 0
    sources: Floats = field(default_factory=lambda: np.zeros((0, 5), np.float32))
    """Rows as `find_flashes` gives them."""

    @classmethod
    def of(cls, bins: list[Floats]) -> Self:
        """One that is ready to watch these first bins, and has not yet."""
        steps = sum(np.abs(b - a) for a, b in pairwise(bins))
        noise = blur(np.asarray(0.89 * steps / (len(bins) - 1), np.float32), 6)
        resting = np.asarray(sum(bins) / len(bins), np.float32)
        return cls(resting, np.maximum(noise, np.float32(0.3 * noise.mean() + 1e-20)))

    def watch(self, bins: list[Floats]) -> None:
        before, self.bins = self.bins, self.bins + len(bins)
        if before:
            rate = len(bins) / min(self.bins, _RESTING_BINS)
            self.resting += rate * (sum(bins) / len(bins) - self.resting)
        found = [self.sources]
        if (self.bins // 12).bit_length() > (before // 12).bit_length():  # as the noise halves
            found += [self.bodies(diameter) for diameter in _LADDER]
        if not any(self.are_ample(bodies) for bodies in found[1:]):
            found += [find_flashes(self._change(image)) for image in bins]
        self.sources = _distinct(np.concatenate(found))

    def bodies(self, diameter: float) -> Floats:
        """Those of about that size in the resting image, as rows of `sources`."""
        noise = float(self.noise.mean()) / max(self.bins, 12) ** 0.5
        bodies = find_bodies(self.resting, diameter, noise)
        rows = [(b.y, b.x, b.diameter, min(b.score - 0.5, 1), 1) for b in bodies]
        return np.array(rows, np.float32).reshape(-1, 5)

    def are_ample(self, bodies: Floats) -> bool:
        """Whether these bodies leave no doubt of the size, so that flashes need no measuring."""
        area = float(np.square(bodies[:, 2]).sum()) * math.pi / 4
        return len(bodies) >= _MANY_BODIES and area > _COVERED * self.resting.size

    def estimate(self) -> Estimate | None:
        """Bright dots and pieces of cells may outnumber the cells, so each votes with its area."""
        if not len(self.sources):
            return None
        _, _, diameters, weights, crispness = self.sources.T.astype(np.float64)
        sizes, votes = np.log(diameters), weights * (_SOFT + (1 - _SOFT) * crispness)
        tried = np.arange(sizes.min(), sizes.max() + 0.05, 0.05)
        counts = (np.exp(-0.5 * ((tried[:, None] - sizes) / _SAME_SIZE) ** 2) * votes).sum(1)
        # One or two large blobs may be neighbours that fired together.
        best = tried[np.argmax(counts * np.exp(2 * tried) * np.minimum(counts / 2, 1))]
        weights *= np.abs(sizes - best) < 2 * _SAME_SIZE
        diameter = np.exp(np.average(sizes, weights=weights * diameters))
        return Estimate(float(diameter), float(weights.sum()), float((weights * crispness).sum()))

    def support_for(self, diameter: float) -> float:
        is_near = np.abs(np.log(self.sources[:, 2] / diameter)) < 1.5 * _SAME_SIZE
        return float(self.sources[is_near, 3].sum())

    def _change(self, image: Floats) -> Floats:
        """Without the part that a glow of the whole view explains, in units of the noise."""
        scene = self.resting - self.resting.mean()
        change = image - self.resting
        change -= change.mean()
        change -= scene * ((change * scene).sum() / (np.square(scene).sum() or 1))
        return change / self.noise


def _distinct(sources: Floats) -> Floats:
    """Each thing once, as it was best seen, and nothing that lies within a better one."""
    sources = sources[np.argsort(-sources[:, 3], kind="stable")[:_MOST_SOURCES]]
    places, diameters = sources[:, 1] + 1j * sources[:, 0], sources[:, 2].copy()
    is_free = np.ones(len(sources), bool)
    for n in range(len(sources)):
        if is_free[n]:
            others = diameters[n + 1 :]
            is_apart = np.abs(places[n + 1 :] - places[n]) > np.maximum(others, diameters[n]) / 2
            is_free[n + 1 :] &= is_apart | (others > 1.5 * diameters[n])
    return sources[is_free]
