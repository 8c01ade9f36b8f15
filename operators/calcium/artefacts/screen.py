"""Telling light that is not the tissue's, and its absence, from what tissue does."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import notice

from ...array_types import Floats
from .profile_kernels import STRIP, WINDOW, follow, row_changes, sizes, take_profile

Rows = NDArray[np.bool_]

NARROWEST = 4 * STRIP
"""In a narrower frame, one cell could fill a row."""
_FEWEST_STRIPS, _MOST_STRIPS = 3, 32  # a narrow frame that has moved far has fewer in view
_FOLLOW = 0.2  # how fast the usual profile follows the frames
_MEMORY = 200  # frames behind the sizes of ordinary changes
_BEGINNING = 12  # frames
_LASTING = 300  # frames
_CLEAR = 7.0  # mean absolute changes, which is 5.6 standard deviations
_HINTED = 0.5  # of that, in a frame that a pulse is known to have reached
_LEAST_STEP, _LEAST_RISE = 0.25, 0.4  # of the tissue's contrast
_GLARING = 4  # times the least step; a band that is less must be some rows high
_THINNEST = 8  # rows, with the three that are added
_DARK, _GATED = 0.15, 0.35  # the most contrast that is left of a frame, and between two edges
_SHARP = 0.7  # of a step, within two rows
_TILE = 4  # rows


class Finding(NamedTuple):
    """What one frame's rows show, in the template's place."""

    profile: Floats
    rises: Floats
    steps: Floats
    dy: int
    """A row's place in the raw frame, less that in the template."""
    hidden: Rows
    """Lit or blanked."""
    changed: Rows
    """Unusual, but with good reason, so that they are the usual from now on."""

    def is_lit(self) -> bool:
        return bool(self.rises[self.hidden].sum() > 0)


@dataclass(eq=False)
class Screen:
    """Finds the rows of each frame that are lit or blanked, against the last frames' own.

    A scan turns a moment into rows. So stray light or a gate makes an edge that runs the whole
    width of the frame, which no cell does. Where there is no edge, stray light adds the same to
    every pixel, while activity is patchy and a stronger laser adds most where the tissue is bright.
    """

    usual: Floats
    starts: Floats
    """Each strip's first column."""
    ages: Floats
    """For how many frames on end each row has been hidden."""
    step: float
    rise: float
    """With `step`, the mean absolute size of those that ordinary frames show."""
    contrast: float = 0.0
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
        usual = np.full((height, count), pixels.mean(), np.float32)
        take_profile(pixels, round(position[0]), _moved(starts, position[1], width), usual, usual)
        error = noise * math.sqrt(2 / (count * STRIP))
        ages = np.zeros(height, np.float32)
        return cls(usual, starts, ages, error, 2 * error, _contrast(usual))

    @property
    def is_young(self) -> bool:
        """Whether the usual profile may still hold an artefact of the first frame."""
        return self.frames <= _BEGINNING

    def look(
        self, pixels: NDArray[Any], position: tuple[float, float], noise: float, is_hinted: bool
    ) -> Finding:
        """Judge a frame that lies at that position. It changes nothing."""
        (height, width), dy = pixels.shape, round(position[0])
        starts = _moved(self.starts, position[1], width)
        profile = np.empty_like(self.usual)
        take_profile(pixels, dy, starts, self.usual, profile)
        view = slice(max(-dy, 0), min(height - dy, height))
        rises, steps = np.zeros((2, height), np.float32)
        hidden, changed = np.zeros((2, height), bool)
        doubt = _HINTED if is_hinted else 1.0
        # A brighter frame is noisier at once, before that can have been learned.
        step = max(self.step, 0.8 * noise * math.sqrt(2 / (WINDOW * STRIP * len(starts))))
        least_step = doubt * max(_CLEAR * step, _LEAST_STEP * self.contrast)
        least_rise = doubt * max(_CLEAR * self.rise, _LEAST_RISE * self.contrast)
        row_changes(
            profile[view], self.usual[view], _GLARING * least_step, rises[view], steps[view]
        )
        has_edges = sizes(steps, steps, 0)[0] > least_step
        is_unusual = has_edges or sizes(rises, rises, 0)[0] > least_rise
        if is_unusual and np.count_nonzero(seen := starts >= 0) >= _FEWEST_STRIPS:
            rows = _Rows(profile[view, seen], self.usual[view, seen], hidden[view], changed[view])
            if has_edges and not rows.is_dark(0, view.stop - view.start, noise):
                rows.mark_bands(steps[view], least_step, noise)
            rows.mark_swells(least_rise, noise, self.glare, is_hinted)
        return Finding(profile, rises, steps, dy, hidden, changed)

    def without(self, pixels: NDArray[Any], finding: Finding) -> NDArray[Any]:
        """The frame with its hidden rows at their usual level, which draws it to no place."""
        rows = np.clip(np.arange(len(pixels)) - finding.dy, 0, len(pixels) - 1)
        hidden, patched = finding.hidden[rows], pixels.copy()
        patched[hidden] = self.usual[rows[hidden]].mean(1, keepdims=True)
        return patched

    def learn(self, finding: Finding, index: int) -> None:
        profile, rises, steps, _, hidden, changed = finding
        self.frames += 1
        self.began_badly = self.is_young and bool(changed.any())
        rates = np.full(len(hidden), max(_FOLLOW, 1 / self.frames), np.float32)
        if hidden.any() or changed.any():
            rates[changed], rates[hidden] = 1, 0
            self.ages = (self.ages + 1) * hidden
            self.glare = float(rises[hidden].mean()) if hidden.any() else 0.0
            if 0 < len(seen := np.flatnonzero(~hidden)) < len(hidden):
                # Left behind by a swell of the rows around them, they would stay hidden.
                swell = np.interp(np.flatnonzero(hidden), seen, rises[seen])
                self.usual[hidden] += np.float32(_FOLLOW) * swell[:, None]
            self._accept_what_lasts(rates, index)
        else:
            self.ages[:], self.glare = 0, 0.0
        ordinary = np.float32(1) * (rates < 1) * ~hidden
        step, rise = sizes(steps, ordinary, 4 * self.step), sizes(rises, ordinary, 4 * self.rise)
        if step[1] > 0:
            rate = 1 / min(self.frames, _MEMORY)
            self.step += rate * (step[1] - self.step)
            self.rise += rate * (rise[1] - self.rise)
        follow(self.usual, profile, rates)
        is_all_new = 2 * np.count_nonzero(changed) > len(changed)
        if is_all_new or self.frames < 16 or self.frames % 64 == 0:
            before, self.contrast = self.contrast, _contrast(self.usual)
            if is_all_new and before and self.contrast:
                gain = self.contrast / before
                self.step, self.rise = gain * self.step, gain * self.rise

    def _accept_what_lasts(self, rates: Floats, index: int) -> None:
        if (self.ages >= _LASTING).any():
            lasting = self.ages > _LASTING / 2
            rates[lasting], self.ages[lasting] = 1, 0
            notice(
                f"{lasting.sum()} rows have been lit or blanked for the {_LASTING} frames up to "
                f"frame {index}. That now counts as their usual state, so ΔF/F there may be off.",
                topic="lasting light",
            )


class _Rows:
    """The part of an unusual frame that is in view, with the marks that are made on it."""

    def __init__(self, profile: Floats, usual: Floats, hidden: Rows, changed: Rows) -> None:
        self._profile, self._usual, self._change = profile, usual, profile - usual
        self._rises, self._levels = self._change.mean(1), usual.mean(1)
        self._hidden, self._changed = hidden, changed

    def mark_bands(self, steps: Floats, least: float, noise: float) -> None:
        """Mark what lies beyond each sharp edge that runs the whole width."""
        heights = np.abs(steps)
        quarters = np.linspace(0, self._change.shape[1], 5).round().astype(int)
        while heights[y := int(heights.argmax())] > least:
            heights[max(y - WINDOW, 0) : y + WINDOW + 1] = 0
            above, below = slice(max(y - WINDOW, 0), y), slice(y + 1, y + 1 + WINDOW)
            across = self._change[below].mean(0) - self._change[above].mean(0)
            step = float(across.mean())
            parts = np.add.reduceat(across, quarters[:-1]) / np.diff(quarters).clip(1)
            # Motion that is left over makes an edge too, wherever the tissue itself has one.
            bend = np.ptp(self._levels[above]) + np.ptp(self._levels[below])
            own = float(self._levels[below].mean() - self._levels[above].mean())
            is_healed = abs(own + step) < 0.5 * abs(step)  # the edge was in the usual profile
            if (parts / step).min() < 0.4 or (abs(step) < bend / 2 and not is_healed):
                continue
            if (self._rises[y + 1] - self._rises[y - 1]) / step < _SHARP:
                continue  # cells that lie in a line fade in over several rows
            upper, lower = float(self._rises[above].mean()), float(self._rises[below].mean())
            inside = below if abs(lower) > abs(upper) else above
            if not is_healed and self._unevenness(across, inside, noise) > 0.3 * abs(step):
                continue
            band = self._band(y, upper, lower)
            is_glaring = max(upper, lower) > _GLARING * least
            if is_healed:
                self._changed[band] = True
            elif is_glaring:
                self._hidden[band] = True
            elif band.stop - band.start >= _THINNEST:
                first, last = band.start + 2 * (band.start > 0), band.stop - 2
                if self._rises[inside].mean() > 0:
                    self._hidden[band] |= self._is_level(first, last, noise)
                elif self._describe(first, last, noise)[0] < _GATED:
                    self._hidden[band] = True
                else:  # it still shows the tissue, so the usual profile had some light in it
                    self._changed[band] = True
            elif self._is_gated(inside):
                self._hidden[band] = True

    def _is_gated(self, rows: slice) -> bool:
        """Whether a few rows show no tissue. A program leaves lone rows empty, with no noise."""
        if self._rises[rows].max() >= 0:
            return False
        if 0 < np.count_nonzero(np.ptp(self._profile[rows], axis=1) == 0) < WINDOW:
            return False
        usual, now = (part[rows].mean(0) for part in (self._usual, self._profile))
        return bool(now.std() < _GATED * usual.std())

    def _is_level(self, first: int, last: int, noise: float) -> bool:
        """Whether most of a band's strips rose alike. The few on active cells may rise more."""
        strips = self._change[first:last].mean(0)
        middle, error = float(np.median(strips)), noise / math.sqrt((last - first) * STRIP)
        return bool(np.median(np.abs(strips - middle)) < 0.2 * middle + error)

    def is_dark(self, first: int, last: int, noise: float) -> bool:
        return self._rises[first:last].mean() < 0 and self._describe(first, last, noise)[0] < _DARK

    def _unevenness(self, across: Floats, inside: slice, noise: float) -> float:
        """How much an edge varies along its length, beyond noise and a loss of contrast."""
        rise = self._rises[inside].mean()
        usual, change = self._usual[inside].mean(0), across * np.sign(across.mean() * rise)
        usual, change = usual - usual.mean(), change - change.mean()
        loss = min(float(usual @ change) / max(float(usual @ usual), 1e-30), 0.0)
        return math.sqrt(max((change - loss * usual).var() - 2.5 * noise**2 / (WINDOW * STRIP), 0))

    def _band(self, y: int, upper: float, lower: float) -> slice:
        """From an edge to where its more unusual side ends, with a row more at either end."""
        is_below = abs(lower) > abs(upper)
        inside, outside = (lower, upper) if is_below else (upper, lower)
        rises = self._rises[y + 1 :] if is_below else self._rises[:y][::-1]
        excess = (rises - outside) / (inside - outside) - 0.5
        sums = np.cumsum(excess.clip(-1, 1))
        is_over = np.maximum.accumulate(sums) - sums > 2  # so that the next band is its own
        length = 1 + int(sums[: int(is_over.argmax()) if is_over.any() else None].argmax())
        first, last = (y, y + length) if is_below else (y - length, y)
        return slice(max(first - 1, 0), min(last + 2, len(self._rises)))

    def mark_swells(self, least: float, noise: float, glare: float, is_hinted: bool) -> None:
        """Judge the stretches that are far from usual without such an edge, as a whole frame is."""
        rises = np.where(self._hidden | self._changed, 0, self._rises)
        for sign in 1, -1:
            for first, last in stretches(sign * rises > least / 2):
                rise = float(rises[first:last].mean())
                if last - first < 2 * _TILE or abs(rise) < 0.75 * least:
                    continue
                gain, shaped, patchy = self._describe(first, last, noise)
                # Cells answer a stimulus while its light is still on.
                slack = 3 if is_hinted or 0 < 0.8 * glare < rise else 1
                is_even = shaped < 0.05 * slack * rise and patchy < 0.25 * slack * rise
                is_artefact = is_even if rise > 0 else gain < _DARK
                if is_artefact:
                    self._hidden[first:last] = True
                elif last - first > len(rises) / 2:
                    self._changed[first:last] = True

    def _describe(self, first: int, last: int, noise: float) -> tuple[float, float, float]:
        """Of a stretch: the share of the usual contrast that it shows, and how much its change
        varies beyond noise, with the tissue's brightness and from one tile to the next."""
        rows = slice(first, last - (last - first) % _TILE)
        usual, change = (
            part[rows].reshape(-1, _TILE, part.shape[1]).mean(1)
            for part in (self._usual, self._change)
        )
        usual, change = (part - part.mean(1, keepdims=True) for part in (usual, change))
        contrast, error = max(float(usual.std()), 1e-30), noise / math.sqrt(_TILE * STRIP)
        along = float((usual * change).mean()) / contrast
        rough = float(np.square(np.diff(change)).mean()) / 2 - 1.2 * error**2
        shaped = along - 2 * error / math.sqrt(usual.size)
        return 1 + along / contrast, shaped, math.sqrt(max(rough, 0))


def stretches(rows: Rows) -> list[list[int]]:
    """The start and stop of each run of marked rows."""
    ends = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return list(ends.reshape(-1, 2).tolist())


def widened(rows: Rows, reach: int) -> Rows:
    return np.convolve(rows, np.ones(2 * reach + 1))[reach:-reach] > 0


def _moved(starts: Floats, dx: float, width: int) -> Floats:
    """Where the strips start in a frame that has moved. It is negative for those out of view."""
    moved = starts + np.float32(round(dx))
    moved[moved > width - STRIP] = -1
    return moved


def _contrast(profile: Floats) -> float:
    """Of the tissue along its rows, which bands of light leave alone."""
    return float(np.median(profile[:: max(len(profile) // 64, 1)].std(1)))


def is_featureless(pixels: NDArray[Any], but_for_columns: bool = False) -> bool:
    """Whether a frame shows nothing but noise, as one does that was taken in the dark.

    Each row may have a level of its own, and noise may be smeared along it, as a detector's is.
    With `but_for_columns`, each column may have one too, as a camera's do.
    """
    side = min(8, min(pixels.shape) // 8)
    down, across = (length // side for length in pixels.shape)
    image = pixels[: down * side, : across * side].astype(np.float32)
    strips = image.reshape(down, side, across, side).mean(3)
    strips -= strips.mean(2, keepdims=True)
    if but_for_columns:
        strips -= strips.mean((0, 1))
    between, within = side * float(strips.mean(1).var()), float(strips.var(1, ddof=1).mean())
    return between <= within * (1 + 6 * math.sqrt(2 / (down * across)))
