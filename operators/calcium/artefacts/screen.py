"""Comparing each frame's rows with those of the frames before it."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import notice

from ...array_types import Floats
from .profile_kernels import STRIP, WINDOW, follow, row_changes, take_profile
from .rows import GLARING, LINE, Rows, UnusualRows

NARROWEST = 4 * STRIP
"""In a narrower frame, one cell could fill a row."""
BEGINNING = 12  # frames
LASTING = 300  # frames
_FEWEST_STRIPS, _MOST_STRIPS = 3, 32  # a narrow frame that has moved far has fewer in view
_FOLLOW = 0.2  # how fast the usual profile follows the frames
_MEMORY = 200  # frames behind the sizes of ordinary changes
_CLEAR = 7.0  # mean absolute changes, which is 5.6 standard deviations
_HINTED = 0.5  # of that, in a frame that a pulse is known to have reached
_LEAST_STEP, _LEAST_RISE = 0.25, 0.4  # of the tissue's contrast
_SURGE = 0.25  # of the level; the one-photon background takes out even light of that size


class Finding(NamedTuple):
    """What one frame's rows show, in the template's place."""

    profile: Floats
    changes: Floats
    """Each row's rise and step, as in `row_changes`."""
    dy: int
    """A row's place in the raw frame, less that in the template."""
    hidden: Rows | None = None
    """Lit or blanked, if any are."""
    changed: Rows | None = None
    """Unusual, but with good reason, so that they are the usual from now on."""

    def is_lit(self) -> bool:
        return self.hidden is not None and bool(self.changes[0, self.hidden].sum() > 0)

    @property
    def seen(self) -> float:
        """The share of the rows that is not hidden."""
        return 1.0 if self.hidden is None else 1 - np.count_nonzero(self.hidden) / len(self.hidden)


@dataclass(eq=False)
class Screen:
    """Finds the rows of each frame that are lit or blanked, against the last frames' own.

    A scan turns a moment into rows. So stray light or a gate makes an edge that runs the whole
    width of the frame, which no cell does. Where there is no edge, stray light adds the same to
    every pixel and a stronger laser scales them alike, while activity is patchy.
    """

    usual: Floats
    starts: Floats
    """Each strip's first column."""
    ages: Floats | None
    """For how many frames on end each row has been hidden, if any is."""
    rises: Floats
    """The last frame's. A hidden row keeps the one with which it began to be."""
    step: float
    rise: float
    """With `step`, the mean absolute size of those that ordinary frames show."""
    contrast: float = 0.0
    surge: float = 0.0
    """By how much the whole view may brighten at once of itself, as a one-photon movie does."""
    level: float = 0.0
    """Of the usual profile, over far longer than a response lasts."""
    frames: int = 1
    glare: float = 0.0
    """How far the last frame's hidden rows rose."""
    began_badly: bool = False
    """The last frame has shown that the first few, which made the usual profile, were spoilt."""

    @classmethod
    def of(cls, pixels: NDArray[Any], position: tuple[float, float], noise: float) -> Self:
        height, width = pixels.shape
        count = min(width // STRIP, _MOST_STRIPS)
        starts = np.linspace(0, width - STRIP, count, dtype=np.float32).round()
        level = np.full((height, count), pixels.mean(), np.float32)
        usual = take_profile(pixels, round(position[0]), round(position[1]), starts, level)
        error, rises = noise * math.sqrt(2 / (count * STRIP)), np.zeros(height, np.float32)
        return cls(usual, starts, None, rises, error, 2 * error, _contrast(usual))

    @property
    def is_young(self) -> bool:
        """Whether the usual profile may still hold an artefact of the first frame."""
        return self.frames <= BEGINNING

    def look(
        self, pixels: NDArray[Any], position: tuple[float, float], noise: float, is_hinted: bool
    ) -> Finding:
        """Judge a frame that lies at that position. It changes nothing."""
        (height, width), dy, dx = pixels.shape, round(position[0]), round(position[1])
        profile = take_profile(pixels, dy, dx, self.starts, self.usual)
        first, last = max(-dy, 0), min(height - dy, height)
        doubt = _HINTED if is_hinted else 1.0
        # A brighter frame is noisier at once, before that can have been learned.
        step = max(self.step, 0.8 * noise * math.sqrt(2 / (WINDOW * STRIP * len(self.starts))))
        least_step = doubt * max(_CLEAR * step, _LEAST_STEP * self.contrast)
        least_rise = doubt * max(_CLEAR * self.rise, _LEAST_RISE * self.contrast, self.surge)
        changes = np.empty((2, height), np.float32)
        rise, step, line = row_changes(
            profile, self.usual, first, last, GLARING * least_step, changes
        )
        has_edges, has_lines = step > least_step, line > 0.8 * LINE * least_step
        if not (has_edges or has_lines or rise > least_rise):
            return Finding(profile, changes, dy)
        view, seen = slice(first, last), abs(self.starts + dx - (width - STRIP) / 2)
        hidden, changed = np.zeros((2, height), bool)
        if np.count_nonzero(strips := seen <= (width - STRIP) / 2) >= _FEWEST_STRIPS:
            parts = profile[view, strips], self.usual[view, strips], hidden[view], changed[view]
            rows, ages = UnusualRows(*parts), 0 * self.rises if self.ages is None else self.ages
            if not self.is_young and not self._is_response(changes[0, view], is_hinted):
                rows.mark_step(least_rise, noise, self._before(changes[0])[view], ages[view])
            if not hidden[view].all():
                if has_edges and not rows.is_dark(0, last - first, noise):
                    rows.mark_bands(changes[1, view], least_step, noise)
                if has_edges or has_lines:
                    rows.mark_lines(least_step, noise)
                rows.mark_swells(least_rise, noise, self.glare, is_hinted)
        hidden[:first], hidden[last:] = hidden[first], hidden[last - 1]  # or they count as seen
        changed &= ~hidden
        marks = (marked if marked.any() else None for marked in (hidden, changed))
        return Finding(profile, changes, dy, *marks)

    def _is_response(self, rises: Floats, is_hinted: bool) -> bool:
        """Whether a change is what a pulse evokes, or the return to rest after such activity."""
        if (rise := float(rises[-STRIP:].mean())) > 0:
            return is_hinted
        return -rise < 1.5 * (float(self.usual.mean()) - self.level)

    def without(self, pixels: NDArray[Any], finding: Finding) -> NDArray[Any]:
        """The frame with its hidden rows at their usual level, which draws it to no place."""
        assert finding.hidden is not None
        rows = np.clip(np.arange(len(pixels)) - finding.dy, 0, len(pixels) - 1)
        hidden, patched = finding.hidden[rows], pixels.copy()
        patched[hidden] = self.usual[rows[hidden]].mean(1, keepdims=True)
        return patched

    def learn(self, finding: Finding, index: int) -> None:
        profile, changes, _, hidden, changed = finding
        self.frames += 1
        self.began_badly = self.is_young and changed is not None
        rates = _rates(len(profile), max(_FOLLOW, 1 / self.frames))
        if changed is not None:
            rates = np.where(changed, 1, rates)
        if hidden is None:
            self.ages, self.glare, self.rises = None, 0.0, changes[0]
        else:
            rates = self._hold(hidden, changes[0], rates, index)
        rise, step = follow(self.usual, profile, rates, changes, 4 * self.rise, 4 * self.step)
        if step > 0:
            rate = 1 / min(self.frames, _MEMORY)
            self.step += rate * (step - self.step)
            self.rise += rate * (rise - self.rise)
        is_all_new = changed is not None and 2 * np.count_nonzero(changed) > len(changed)
        if is_due := self.frames < 16 or self.frames % 64 == 0:
            self.level += (float(self.usual.mean()) - self.level) / min(self.frames // 64 + 1, 32)
        if is_all_new or is_due:
            before, self.contrast = self.contrast, _contrast(self.usual)
            if is_all_new and before and self.contrast:
                self.expect_noise(self.contrast / before)

    def expect_surges(self, is_one_photon: bool) -> None:
        self.surge = _SURGE * float(self.usual.mean()) * is_one_photon

    def expect_noise(self, factor: float) -> None:
        self.step, self.rise = factor * self.step, factor * self.rise

    def skip(self, finding: Finding) -> None:
        """Take a frame that is too dark to be learned from, however long that lasts."""
        if finding.hidden is not None:
            self.ages = np.minimum(self._age(finding.hidden, finding.changes[0]), BEGINNING)

    def _before(self, rises: Floats) -> Floats:
        """A camera's first exposure holds only a part of a step, so there the second counts."""
        if self.ages is None or not self.surge:
            return self.rises
        return np.where(self.ages == 1, rises, self.rises)

    def _age(self, hidden: Rows, rises: Floats) -> Floats:
        ages = np.float32(1) * hidden if self.ages is None else (self.ages + 1) * hidden
        self.ages, self.rises = ages, np.where(ages > 1, self._before(rises), rises)
        return ages

    def _hold(self, hidden: Rows, rises: Floats, rates: Floats, index: int) -> Floats:
        """The rates, with which hidden rows stay as they were unless that has lasted."""
        ages, self.glare = self._age(hidden, rises), float(rises[hidden].mean())
        if len(seen := np.flatnonzero(~hidden)):
            # Left behind by a swell of the rows around them, they would stay hidden.
            swell = np.interp(np.flatnonzero(hidden), seen, rises[seen])
            self.usual[hidden] += np.float32(_FOLLOW) * swell[:, None]
        rates = rates * ~hidden
        if (ages >= LASTING).any():
            lasting = ages > LASTING / 2
            rates[lasting], ages[lasting] = 1, 0
            notice(
                f"{lasting.sum()} rows have been lit or blanked for the {LASTING} frames up to "
                f"frame {index}. That now counts as their usual state, so ΔF/F there may be off.",
                topic="lasting light",
            )
        return rates


@functools.lru_cache(maxsize=8)
def _rates(rows: int, rate: float) -> Floats:
    return np.full(rows, rate, np.float32)


def _contrast(profile: Floats) -> float:
    """Of the tissue along its rows, which bands of light leave alone."""
    spreads = profile[:: max(len(profile) // 64, 1)].std(1)
    return float(np.sort(spreads)[len(spreads) // 2])
