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
_ABOVE_DIPS = 1.5  # times the deepest dip in the first bins
_FLICKER_BLUR = 1.5
WIDEST_DOT = 8.0
"""In pixels. In a two-photon movie, smaller things are puncta unless enough of them are crisp."""
_CRISP_CELLS = 0.25  # that share


class Estimate(NamedTuple):
    """The size that wins the vote among all that was seen."""

    diameter: float
    support: float
    """How many distinct things have about that size. Each counts for 1 if it was seen clearly."""
    crisp: float
    """The part of that which had an edge or a nucleus, and so was no bright dot."""

    @property
    def is_of_puncta(self) -> bool:
        return self.diameter < WIDEST_DOT and self.crisp < _CRISP_CELLS * self.support


@dataclass(eq=False)
class SizeSurvey:
    """Keeps the place and size of each distinct round thing that the bins have shown."""

    resting: Floats
    noise: Floats
    """Of one bin, in each pixel's neighbourhood."""
    bins: int = 0
    sources: Floats = field(default_factory=lambda: np.zeros((0, 5), np.float32))
    """Rows as `find_flashes` gives them."""
    flicker: Floats | None = None
    """In a one-photon movie, the change that a flash must exceed. Blood that passes through a
    vessel makes round flashes too, but as many dips."""

    @classmethod
    def of(cls, bins: list[Floats], one_photon: bool) -> Self:
        """One that is ready to watch these first bins, and has not yet."""
        steps = sum(np.abs(b - a) for a, b in pairwise(bins))
        noise = blur(np.asarray(0.89 * steps / (len(bins) - 1), np.float32), 6)
        resting = np.asarray(sum(bins) / len(bins), np.float32)
        least = 0.3 * noise.mean() + 1e-6 * np.abs(resting).max() + 1e-20  # a movie may have none
        survey = cls(resting, np.maximum(noise, np.float32(least)))
        if one_photon:
            changes = np.sort(
                [blur(survey._change(image), _FLICKER_BLUR) for image in bins], axis=0
            )
            usual = changes[len(bins) // 2]
            survey.flicker = usual + _ABOVE_DIPS * (usual - changes[0])
        return survey

    def watch(self, bins: list[Floats]) -> None:
        before, self.bins = self.bins, self.bins + len(bins)
        if before:
            rate = len(bins) / min(self.bins, _RESTING_BINS)
            self.resting += rate * (sum(bins) / len(bins) - self.resting)
        found = [self.sources]
        if (self.bins // 12).bit_length() > (before // 12).bit_length():  # as the noise halves
            found += [self.bodies(diameter) for diameter in _LADDER]
        if not any(self.are_ample(bodies) for bodies in found[1:]):
            found += [self._flashes(image) for image in bins]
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

    def estimate(self, one_photon: bool) -> Estimate | None:
        """Puncta and pieces of cells may outnumber the cells, so each thing votes with its area.

        A one-photon movie shows wide blobs of haze instead, so there it votes with its width.
        """
        sources = self.sources
        while len(sources):
            size = _vote(sources, 1 if one_photon else 2)
            if one_photon or not size.is_of_puncta:
                return size
            sources = sources[sources[:, 2] > 1.5 * size.diameter]
        return None

    def puncta(self) -> float | None:
        """The diameter that `estimate` passes over in a two-photon movie, if any."""
        size = _vote(self.sources, 2) if len(self.sources) else None
        return size.diameter if size and size.is_of_puncta else None

    def support_for(self, diameter: float) -> float:
        is_near = np.abs(np.log(self.sources[:, 2] / diameter)) < 1.5 * _SAME_SIZE
        return float(self.sources[is_near, 3].sum())

    def _flashes(self, image: Floats) -> Floats:
        change = self._change(image)
        flashes = find_flashes(change)
        if self.flicker is None:
            return flashes
        y, x = flashes[:, :2].round().clip(0, np.array(change.shape) - 1).astype(int).T
        return flashes[blur(change, _FLICKER_BLUR)[y, x] > self.flicker[y, x]]

    def _change(self, image: Floats) -> Floats:
        """Without the part that a glow of the whole view explains, in units of the noise."""
        scene = self.resting - self.resting.mean()
        change = image - self.resting
        change -= change.mean()
        change -= scene * ((change * scene).sum() / (np.square(scene).sum() or 1))
        return change / self.noise


def _vote(sources: Floats, power: int) -> Estimate:
    """Each counts with that power of its diameter."""
    _, _, diameters, weights, crispness = sources.T.astype(np.float64)
    sizes, votes = np.log(diameters), weights * (_SOFT + (1 - _SOFT) * crispness)
    tried = np.arange(sizes.min(), sizes.max() + 0.05, 0.05)
    counts = (np.exp(-0.5 * ((tried[:, None] - sizes) / _SAME_SIZE) ** 2) * votes).sum(1)
    # One or two large blobs may be neighbours that fired together.
    best = tried[np.argmax(counts * np.exp(power * tried) * np.minimum(counts / 2, 1))]
    weights *= np.abs(sizes - best) < 2 * _SAME_SIZE
    diameter = np.exp(np.average(sizes, weights=weights * diameters))
    return Estimate(float(diameter), float(weights.sum()), float((weights * crispness).sum()))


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
