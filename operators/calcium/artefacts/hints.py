"""What the user and the rig know about frames before they are looked at."""

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ranvier.pipeline import InputError

Hint = Literal["lit", "bad"]
"""A frame that a pulse of light may have reached, or one that is to be flagged."""
FrameNumbers = tuple[int, ...] | list[int]
_KEPT = 64  # pulses, for frames that lag behind the device


def frame_numbers(bad_frames: Iterable[int]) -> frozenset[int]:
    for number in bad_frames:
        if not isinstance(number, numbers.Integral) or isinstance(number, bool) or int(number) < 0:
            raise InputError(f"bad_frames are frame numbers, counted from 0, and not {number!r}")
    return frozenset(map(int, bad_frames))


@dataclass(eq=False)
class Hints:
    """The frames that were listed as bad, and when an actuator's output was on."""

    bad_frames: frozenset[int]
    flag_pulses: bool
    _pulses: list[list[float]] = field(default_factory=list)
    _last: float = math.nan
    _period: float = math.inf

    @classmethod
    def of(cls, bad_frames: Iterable[int], flag_pulses: bool) -> Self:
        return cls(frame_numbers(bad_frames), flag_pulses)

    def hear(self, outcome: Any) -> None:
        """Take an actuator's `Outcome`."""
        if not (hasattr(outcome, "result") and hasattr(outcome, "time")):
            raise InputError(f"pulses takes an actuator's outcomes, not a {type(outcome).__name__}")
        is_on = bool(self._pulses) and self._pulses[-1][1] == math.inf
        if outcome.result in ("sent", "failed") and not is_on:  # a failure may have lit it too
            self._pulses = [*self._pulses[1 - _KEPT :], [outcome.time, math.inf]]
        elif outcome.result == "safe" and is_on:
            self._pulses[-1][1] = outcome.time

    def about(self, index: int, acquired: float, fps: float | None) -> Hint | None:
        """Call it for each frame. A source may stamp the start of an exposure or its end."""
        gap, self._last = acquired - self._last, acquired
        if gap > 0:  # a pause between trials is no exposure
            self._period = min(gap, 1.1 * self._period)
        if index in self.bad_frames:
            return "bad"
        period = 1 / fps if fps else self._period
        for began, ended in reversed(self._pulses):
            if began - period < acquired < ended + period:
                return "bad" if self.flag_pulses else "lit"
            if ended < acquired:
                break
        return None
