"""How old the frames of a followed movie may be.

A frame is taken to be as old as the last look that did not find it, if the writer is seen to be
live. Frames that come together were held back by the writer, and a file that comes whole, or far
faster than its rate, is a copy.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from ranvier.pipeline import Frame
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.model.file_sources import UNKNOWN_AGE, modified_at

from .stack import warn
from .watch import Watch

_PAUSE = 0.5
"""Seconds of silence after which a new file is not taken to go on from the last."""
_SECOND_LOOK = 0.01
_UNKNOWN_PERIOD = 0.01
"""Without a rate, frames that come twice as fast as this do not show that a copy has ended."""
_MOST_AHEAD = 1.0
_DRIFT = 2e-4
"""The most by which an instrument's clock is taken to lag ours, as a share of the time."""
_LATE = 1.0


class FoundFrame(NamedTuple):
    """A frame that a look at a followed movie has read, before it is dated."""

    frame: Frame
    path: Path
    absent_at: float
    """When none of it was on disk yet."""


class Ages:
    """Dates a followed movie's frames by batch: those between two looks that found nothing."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._period = 2 * _SECOND_LOOK
        """Seconds between live frames of late, for a movie that states no rate."""
        self._path: Path | None = None
        self._has_stacks = False
        self._index = -1
        self._read_at = self._acquired = -math.inf
        """When the last batch had been read, and when its last frame was taken."""
        self._ahead = math.inf
        """Seconds by which the stream has outrun the clock."""
        self._is_copy = False
        self._anchor: tuple[float, float] | None = None
        """The instrument's time and ours, of the frame that came soonest."""
        self._seconds = -math.inf

    def second_look(self, first: FoundFrame) -> float:
        """Seconds to wait for more of a file that has just appeared, to see if it is a copy."""
        is_new = first.path != self._path
        if not is_new or not (self._has_stacks or first.absent_at - self._read_at > _PAUSE):
            return 0.0
        return min(_SECOND_LOOK, (1 / first.frame.fps if first.frame.fps else self._period) / 2)

    def date(self, batch: Sequence[FoundFrame], is_whole: bool, was_awaited: bool) -> list[float]:
        """When each frame was taken, on the clock of stamps.

        More follows unless it `is_whole`. If it `was_awaited`, it was we who held it back.
        """
        first, last, read_at = batch[0], batch[-1], now()
        ahead = 0.0 if was_awaited and first.absent_at > -math.inf else self._lead(batch)
        if ahead > _MOST_AHEAD:
            self._anchor = None
            times = self._undated(batch)
        else:
            if self._index < 0:
                self._acquired = first.absent_at
            times = [
                self._by_own_clock(found.frame, self._earliest(found, last, is_whole), read_at)
                for found in batch
            ]
        self._has_stacks = last.path == (batch[-2].path if len(batch) > 1 else self._path)
        self._path = last.path
        self._is_copy = ahead == math.inf and not is_whole
        if is_whole and ahead <= _MOST_AHEAD:
            step = min((read_at - self._read_at) / len(batch), 2 * _SECOND_LOOK)
            self._period += (step - self._period) / 4
        if is_whole:
            self._ahead, self._index, self._read_at = ahead, last.frame.index, read_at
            self._acquired = times[-1]
        return times

    def _lead(self, batch: Sequence[FoundFrame]) -> float:
        first, last = batch[0], batch[-1].frame
        is_copied = self._watch.copied in (first.path, batch[-1].path)
        if self._is_copy or is_copied or first.absent_at == -math.inf:
            return math.inf
        period = 1 / last.fps if last.fps else min(self._period, _UNKNOWN_PERIOD)
        comes_whole = any(a.path == b.path != self._path for a, b in pairwise(batch))
        is_too_many = (len(batch) - 1) * period > now() - first.absent_at
        if is_too_many and (comes_whole or self.second_look(first)):
            return math.inf
        span = (last.index - self._index) * period
        if first.absent_at - self._read_at >= span / 2:
            return 0.0
        if self._ahead <= _MOST_AHEAD and not last.fps:
            return 0.0
        # A stream that keeps to its rate is trusted again after a second.
        return max(min(self._ahead, _MOST_AHEAD + 0.5) + span / 2 - (now() - self._read_at), 0)

    def _undated(self, batch: Sequence[FoundFrame]) -> list[float]:
        first = batch[0]
        why = (
            "were on disk before following began"
            if first.absent_at == -math.inf
            else "came all at once, or faster than the movie's rate, as a copy does"
        )
        is_unsure = first.absent_at > -math.inf and not first.frame.fps
        warn(
            f"Frames of {first.path.name}, from number {first.frame.index}, {why}. Their age is "
            "unknown, so they count as a day old: they are analysed, and fire nothing."
            + " If they are live, give fps."
            * is_unsure,
            topic=why,
        )
        written = {path: modified_at(path) for path in {found.path for found in batch}}
        return [written[found.path] - UNKNOWN_AGE for found in batch]

    def _earliest(self, found: FoundFrame, last: FoundFrame, is_whole: bool) -> float:
        time, seconds, end = found.absent_at, found.frame.time, last.frame.time
        if found.path != self._path:  # it may have been moved here
            time = min(time, modified_at(found.path))
        if found is last and is_whole:
            return time
        # The writer may have held it back since the frame before, even through a pause.
        earliest = self._acquired
        if is_whole and seconds is not None and end is not None and end > seconds:
            earliest = max(earliest, time - (end - seconds))
        return min(time, earliest)

    def _by_own_clock(self, frame: Frame, time: float, read_at: float) -> float:
        """A frame that took longer to reach the disk than the quickest did is older by as much."""
        if frame.time is None or frame.time <= self._seconds:  # the clock has started again
            self._anchor = None
        if frame.time is None:
            return time
        self._seconds, latest = frame.time, math.inf
        if self._anchor:
            latest = self._anchor[1] + (frame.time - self._anchor[0]) * (1 + _DRIFT)
        if read_at < latest:
            self._anchor = frame.time, read_at
        if time - latest > _LATE:
            warn(
                f"By its own timestamp, frame {frame.index} reached the disk {time - latest:.1f} "
                "s late. Such frames count as that old.",
                topic="late",
            )
        return min(time, latest)
