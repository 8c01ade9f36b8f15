"""One source of light that the learner tracks: a cell, a candidate, or a piece of dendrite."""

import math
from dataclasses import dataclass

import numpy as np

from ..kernels import Floats
from .patches import paint_movie, project_movie, weigh_movie
from .shapes import Shape, measure, tidy, E

ACTIVE = E("ACTIVE", 2.5)
"""Standard deviations from which a bin's amount is activity. Lesser ones count as zero."""
_LONGEST_MEMORY = 20_000.0  # so that shapes can follow slow changes of the tissue


@dataclass(eq=False)
class Component:
    top: int
    left: int
    patch: Floats
    trace: Floats
    """Its activity in each slot of the window. The residual has had exactly this taken out."""
    noise: float
    """Of one pixel in one bin."""
    born: int
    """The bin in which it was found."""
    shape: Shape
    norm: float
    cell: int = -1
    """Its id, once it is accepted."""
    seeded: bool = False
    past: float = 0.0
    """Summed squares of its activity, in standard deviations, in bins that have left the window."""
    fresh: float = 0.0
    """The same, in bins since it was last refined."""
    evidence: float = 0.0
    """The same, in all the bins that its shape rests on."""
    strikes: int = 0
    """How many refinements in a row have left it unlike a cell."""

    @property
    def centre(self) -> tuple[float, float]:
        return self.top + self.shape.y, self.left + self.shape.x

    @property
    def trace_noise(self) -> float:
        return self.noise / self.norm

    def window(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.top + len(self.patch), self.left : self.left + len(self.patch)]

    def release(self, residuals: Floats) -> None:
        """Give its activity back to the residual."""
        paint_movie(residuals, self.top, self.left, self.patch, self.trace)
        self.trace[:] = 0

    def fit_trace(self, residuals: Floats, resting: Floats) -> None:
        """Refit the activity, and move a wrong baseline into the resting image."""
        old = self.trace[: len(residuals)]
        raw = old + project_movie(residuals, self.top, self.left, self.patch) / self.norm**2
        baseline = _baseline(raw, self.trace_noise)
        raw -= baseline
        raw[raw < ACTIVE * self.trace_noise] = 0
        paint_movie(residuals, self.top, self.left, self.patch, old - raw - baseline)
        if baseline:
            resting[self.window()] += baseline * self.patch
        old[:] = raw

    def fit_shape(self, residuals: Floats, diameter: float) -> bool:
        """Refit the footprint to the bins in which it is active. False if nothing is left of it."""
        trace, side = self.trace[: len(residuals)], len(self.patch)
        present = float(np.square(trace).sum())
        self.fresh = 0.0
        if not present:
            return self.past > 0
        energy = present + min(self.past, _LONGEST_MEMORY) * self.trace_noise**2
        top, left = self._centred(residuals.shape[1:])
        anchor = _moved(self.patch, top - self.top, left - self.left)
        estimate = anchor + weigh_movie(residuals, top, left, side, trace / np.float32(energy))
        patch = tidy(estimate, self.noise / math.sqrt(energy), anchor, diameter)
        if np.count_nonzero(patch) < 3:
            return False
        paint_movie(residuals, self.top, self.left, self.patch, trace)
        paint_movie(residuals, top, left, patch, -trace)
        self.top, self.left = top, left
        self.adopt(patch)
        self.evidence = self.past + float(np.square(trace).sum()) / self.trace_noise**2
        return True

    def adopt(self, patch: Floats) -> None:
        """Scale a new footprint so that the trace is in the movie's own units, and measure it."""
        scale = float(np.square(patch).sum() / patch.sum())
        self.patch = patch / np.float32(scale)
        self.trace *= scale
        self.norm = math.sqrt(self.patch.sum())
        self.shape = measure(self.patch)

    def _centred(self, frame: tuple[int, ...]) -> tuple[int, int]:
        if self.seeded:
            return self.top, self.left
        return corner_for(*self.centre, len(self.patch), frame)


def corner_for(y: float, x: float, side: int, frame: tuple[int, ...]) -> tuple[int, int]:
    """The corner of the patch that is centred on (y, x), or as nearly as the frame allows."""
    top, left = round(y - (side - 1) / 2), round(x - (side - 1) / 2)
    return min(max(top, 0), frame[0] - side), min(max(left, 0), frame[1] - side)


def _moved(patch: Floats, dy: int, dx: int) -> Floats:
    """The same footprint, seen from a corner that lies (dy, dx) further on."""
    if not dy and not dx:
        return patch
    side = len(patch)
    moved = np.zeros_like(patch)
    moved[max(-dy, 0) : side - max(dy, 0), max(-dx, 0) : side - max(dx, 0)] = patch[
        max(dy, 0) : side + min(dy, 0), max(dx, 0) : side + min(dx, 0)
    ]
    return moved


def _baseline(raw: Floats, noise: float) -> np.float32:
    """The level of the quiet bins, or 0 if that is within their noise of 0."""
    ordered = np.sort(raw)
    quiet = ordered[: np.searchsorted(ordered, ordered[len(raw) // 5] + 3 * noise, "right")]
    level = quiet[len(quiet) // 2]
    return np.float32(level if abs(level) > max(0.5, 2 / math.sqrt(len(quiet))) * noise else 0)
