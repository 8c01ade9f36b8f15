"""Telling, in a frame that is not as usual, what light and gates did from what tissue does."""

import math

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats
from .profile_kernels import STRIP, WINDOW

Rows = NDArray[np.bool_]

GLARING = 4
"""Times the least step. A band that is less must also be level."""
LINE = 1.4
"""Times the least step, which is as clear for one row as that is for three."""
_THINNEST = 8  # rows, with the three that are added
_DARK, _GATED = 0.15, 0.35  # the most contrast that is left of a frame, and between two edges
_SHARP = 0.7  # of a step, within two rows
_TILE = 4  # rows


class UnusualRows:
    """The part of an unusual frame that is in view, with the marks that are made on it."""

    def __init__(self, profile: Floats, usual: Floats, hidden: Rows, changed: Rows) -> None:
        self._profile, self._usual, self._change = profile, usual, profile - usual
        self._rises, self._levels = self._change.mean(1), usual.mean(1)
        self._hidden, self._changed = hidden, changed

    def mark_bands(self, steps: Floats, least: float, noise: float) -> None:
        """Mark what lies beyond each sharp edge that runs the whole width."""
        heights = np.abs(steps)
        while heights[y := int(heights.argmax())] > least:
            heights[max(y - WINDOW, 0) : y + WINDOW + 1] = 0
            above, below = slice(max(y - WINDOW, 0), y), slice(y + 1, y + 1 + WINDOW)
            across = self._change[below].mean(0) - self._change[above].mean(0)
            step = float(across.mean())
            # Motion that is left over makes an edge too, wherever the tissue itself has one.
            bend = np.ptp(self._levels[above]) + np.ptp(self._levels[below])
            own = float(self._levels[below].mean() - self._levels[above].mean())
            is_healed = abs(own + step) < 0.5 * abs(step)  # the edge was in the usual profile
            if not _runs_across(across) or (abs(step) < bend / 2 and not is_healed):
                continue
            if (self._rises[y + 1] - self._rises[y - 1]) / step < _SHARP:
                continue  # cells that lie in a line fade in over several rows
            upper, lower = float(self._rises[above].mean()), float(self._rises[below].mean())
            inside = below if abs(lower) > abs(upper) else above
            if not is_healed and self._unevenness(across, inside, noise) > 0.3 * abs(step):
                continue
            band = self._band(y, upper, lower)
            is_glaring = max(upper, lower) > GLARING * least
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

    def mark_lines(self, least: float, noise: float) -> None:
        """Mark bands of light that are too thin for their edges to be judged apart."""
        for height in range(min(_THINNEST - 2, len(self._rises) - 2 * WINDOW), 0, -1):
            # Light begins and ends in mid-row, so the row on either side counts for nothing.
            weights = np.array([-1 / 4, -1 / 4, 0, *[1 / height] * height, 0, -1 / 4, -1 / 4])
            # It must be brighter too: where a program has left a row empty, the usual one is dark.
            rises, brighter = (
                np.correlate(rows, weights) for rows in (self._rises, self._rises + self._levels)
            )
            needed = least * max(math.sqrt(1.5 / height + 0.375), 1)
            for top in np.flatnonzero((rises > needed) & (brighter > needed / 2)).tolist():
                around, rise = slice(top, top + len(weights)), rises[top]
                band = slice(top + WINDOW - 1, top + WINDOW + height + 1)
                ends = self._rises[around][[0, 1, -2, -1]]
                if self._hidden[around].any() or rise < rises[max(top - 1, 0) : top + 2].max():
                    continue
                # Motion that is left over makes lines too, where the tissue itself has them.
                if max(np.ptp(ends), 1.3 * np.ptp(self._levels[around])) > rise:
                    continue
                across = weights @ self._change[around]
                error = noise**2 * float(weights @ weights) / STRIP
                is_even = _runs_across(across) and across.var() < 2 * error + (0.25 * rise) ** 2
                if is_even and self._is_level(band.start + 1, band.stop - 1, noise, rise):
                    self._hidden[band] = True

    def mark_step(self, least: float, noise: float, before: Floats, ages: Floats) -> None:
        """Mark the rows from which the frame is the usual one at another gain or offset.

        Activity too can brighten all of it, but takes several frames to rise, and then decays.
        `before` is each row's last rise or, once it has been hidden for `ages` frames, its first.
        A step in mid-frame counts only if those rows were not hidden already.
        """
        height, rise = len(self._rises), float(self._rises[-2 * _TILE :].mean())
        if height < 4 * _TILE or abs(rise) < 0.75 * least:
            return
        first = int(np.cumsum(np.r_[0, self._rises / rise - 0.5]).argmin())
        rows = slice(min(first, height - 2 * _TILE), height)
        rise, is_new = float(self._rises[rows].mean()), ages[rows] == 0
        if abs(rise) < 0.75 * least or (before[rows] * is_new).mean() / rise > 0.3:
            return
        if first > height / 4 and not is_new.all():
            return
        drifts = (self._rises - before)[rows] * ~is_new / np.sqrt(ages[rows].clip(1))
        if abs(np.median(drifts)) > 0.05 * abs(rise) + 0.25 * least:
            return
        usual, change = (_in_tiles(part, rows) for part in (self._usual, self._change))
        usual, change = (part.ravel() - part.mean() for part in (usual, change))
        along = float(usual @ change) / max(float(usual @ usual), 1e-30)
        rest = (change - along * usual).var() - 1.2 * noise**2 / (_TILE * STRIP)
        # Cells go on firing while the usual profile stands still.
        if rest <= (rise * (0.2 if is_new.any() else 0.6)) ** 2:
            self._hidden[max(rows.start - 1, 0) :] = True

    def _is_gated(self, rows: slice) -> bool:
        """Whether a few rows show no tissue. A program leaves lone rows empty, with no noise."""
        if self._rises[rows].max() >= 0:
            return False
        if 0 < np.count_nonzero(np.ptp(self._profile[rows], axis=1) == 0) < WINDOW:
            return False
        usual, now = (part[rows].mean(0) for part in (self._usual, self._profile))
        return bool(now.std() < _GATED * usual.std())

    def _is_level(self, first: int, last: int, noise: float, rise: float = math.inf) -> bool:
        """Whether most of a band's strips rose alike. The few on active cells may rise more."""
        strips = self._change[first:last].mean(0)
        middle, error = float(np.median(strips)), noise / math.sqrt((last - first) * STRIP)
        return bool(np.median(np.abs(strips - middle)) < 0.2 * min(middle, rise) + error)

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
        usual, change = (_in_tiles(p, slice(first, last)) for p in (self._usual, self._change))
        usual, change = (part - part.mean(1, keepdims=True) for part in (usual, change))
        contrast, error = max(float(usual.std()), 1e-30), noise / math.sqrt(_TILE * STRIP)
        along = float((usual * change).mean()) / contrast
        rough = float(np.square(np.diff(change)).mean()) / 2 - 1.2 * error**2
        shaped = along - 2 * error / math.sqrt(usual.size)
        return 1 + along / contrast, shaped, math.sqrt(max(rough, 0))


def _in_tiles(profile: Floats, rows: slice) -> Floats:
    part = profile[rows.start : rows.stop - (rows.stop - rows.start) % _TILE]
    return np.asarray(part.reshape(-1, _TILE, part.shape[1]).mean(1))


def _runs_across(change: Floats) -> bool:
    """Whether a change along a row shows in each quarter of the width."""
    quarters = np.linspace(0, len(change), 5).round().astype(int)
    parts = np.add.reduceat(change, quarters[:-1]) / np.diff(quarters).clip(1)
    return bool((parts / change.mean()).min() >= 0.4)


def stretches(rows: Rows) -> list[list[int]]:
    """The start and stop of each run of marked rows."""
    ends = np.flatnonzero(np.diff(rows, prepend=False, append=False))
    return list(ends.reshape(-1, 2).tolist())


def widened(rows: Rows, reach: int) -> Rows:
    return np.convolve(rows, np.ones(2 * reach + 1))[reach:-reach] > 0
