"""When each frame of a stream was taken, and at what rate the stream runs."""

import math
from dataclasses import dataclass

from ..base.errors import InputError
from ..base.notices import notice
from ..base.stamp import LauncherClock, Stamp
from ..model.file_sources import UNKNOWN_AGE
from ..model.parameters import require_positive
from .calcium import Clock

SETTLING = 8
"""Frames in which a source may still work its rate out from their times."""
_TOLERANCE = 0.1
_BLOCK, _BLOCKS = 12, 4
"""The rate is doubted after so many blocks of frames in a row, so that a pause casts no doubt."""
_STALLED = 30
"""Frames with one time. Fewer are a coarse clock."""
_LEAST_STEP = 1e-6


def choose_rate(stated: float | None, own: float | None, may_come: bool = False) -> float | None:
    """The rate that a node was told, or else that of its frames. Raises InputError."""
    fps = own if stated is None else stated
    if fps is None and may_come:
        return None
    if fps is None:
        raise InputError(
            "fps is missing: the frames do not state their rate, so give fps to the source or to "
            "any one node of the analysis, or --fps to `ranvier calcium`"
        )
    require_positive(fps=fps)
    return float(fps)


@dataclass(eq=False)
class FrameClock:
    """Gives each frame of a stream its time. Call it with each in turn; its times always rise.

    The first frame decides the clock: the instrument's if the frame has a time, else the stamps
    if `realtime`, else `index / fps`. Where that clock stands still or goes back, the time goes
    on by the next best one.
    """

    fps: float | None
    realtime: bool
    clock: Clock | None = None
    _offset: float = 0.0
    _last: tuple[int, float, float, float] = (0, 0.0, 0.0, 0.0)
    """The last frame's index, stamp, reading and time."""
    _stalled: int = 0
    _block: tuple[int, float] | None = None
    _doubts: int = 0
    _settled: int = 0

    def settle(self, stated: float | None, own_fps: float | None, own: float | None) -> bool:
        """Take `fps` from a node or its first frames. True if it changed. Raises InputError."""
        if self._settled == SETTLING:
            return False
        self._settled += 1
        may_come = own is not None and self._settled < SETTLING
        fps = choose_rate(stated, self.fps if own_fps is None else own_fps, may_come)
        if fps is None or (self.fps and abs(fps / self.fps - 1) <= _TOLERANCE):
            return False
        self.fps = fps
        return True

    def __call__(
        self, index: int, stamp: Stamp, own: float | None = None, own_fps: float | None = None
    ) -> float:
        """`own` and `own_fps` are the frame's `time` and `fps`."""
        if own_fps and self.fps and abs(own_fps / self.fps - 1) > _TOLERANCE:
            self._doubt(f"The frames state a rate of {own_fps:.4g} a second")
        taken = stamp.time + LauncherClock.offset
        reading = float(own) if own is not None and math.isfinite(own) else None
        is_first = self.clock is None
        if is_first:
            fallback: Clock = "stamp" if self.realtime or not self.fps else "index"
            self.clock = fallback if reading is None else "instrument"
        if self.clock == "stamp":
            reading = taken
        elif self.clock == "index" and self.fps:
            reading = index / self.fps
        if reading is None:  # a frame without a time, among frames with one
            reading = self._last[2]
        time = reading if is_first else self._advance(index, taken, reading)
        self._last = index, taken, reading, time
        return time

    def _advance(self, index: int, taken: float, reading: float) -> float:
        last_index, last_taken, last_reading, last_time = self._last
        time = reading + self._offset
        step = max(index - last_index, 1) / self.fps if self.fps else _LEAST_STEP
        is_leap = min(reading - last_reading, 2 * (time - last_time)) > 0.99 * UNKNOWN_AGE
        if is_leap and self.realtime and self.clock == "stamp" and not self._offset:
            # No pause, but the end of a backlog whose age was unknown.
            self._offset, self._block = last_time + step - reading, None
            return last_time + step
        if reading > last_reading and time > last_time:
            self._stalled = 0
            if self.clock != "index":
                self._measure(index, time)
            return time
        self._block = None
        if self.clock == "stamp":  # a backlog, which must fall in with the stamps again
            lead = (reading - last_reading) / 2
            return last_time + (max(min(step, lead), _LEAST_STEP) if lead > 0 else step)
        if self.realtime and taken > last_taken:
            step = max(taken - last_taken, _LEAST_STEP)
        if reading != last_reading:
            self._offset = last_time + step - reading
        if self.clock == "instrument":
            self._stalled = self._stalled + 1 if reading == last_reading else 0
            if reading < last_reading or self._stalled == _STALLED:
                what = "went back" if reading < last_reading else "stood still"
                by = "their arrival" if self.realtime else "fps"
                text = f"The instrument's clock {what} at frame {index}, so frames are timed by"
                notice(f"{text} {by} across that.", topic=f"clock {what}")
        return last_time + step

    def _measure(self, index: int, time: float) -> None:
        if self._block is None or index <= self._block[0]:
            self._block = index, time
        elif self.fps and index - self._block[0] >= _BLOCK:
            rate = (index - self._block[0]) / (time - self._block[1])
            error = rate / self.fps - 1
            side = 0 if abs(error) <= _TOLERANCE else 1 if error > 0 else -1
            self._doubts = self._doubts + side if side * self._doubts > 0 else side
            self._block = index, time
            if abs(self._doubts) == _BLOCKS:
                self._doubt(f"Frames came at {rate:.3g} a second")

    def _doubt(self, finding: str) -> None:
        notice(f"{finding}, but they are analysed at fps = {self.fps:g}.", topic="rate")
