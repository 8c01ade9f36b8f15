"""The one clock of an export or a report."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline.model.file_sources import UNKNOWN_AGE
from ranvier.sinks.actuators.log import Command

Clock = Literal["instrument", "arrival", "frames"]
LOGGED_TO = 1e-5  # seconds
_SECOND = datetime.timedelta(seconds=1)
UNDATED = UNKNOWN_AGE / 2
"""An age above this is no measurement: frames of unknown age are stamped as a day old."""


@dataclass
class FrameTimes:
    """When each frame of one stream was taken, from which all else in the run is timed."""

    name: str
    """Empty for a run's only stream."""
    fps: float
    numbers: NDArray[np.int64]
    clock: Clock
    seconds: NDArray[np.float64]
    arrivals: NDArray[np.float64]
    """Each frame's stamp, on the clock of the commands."""
    dated: NDArray[np.int64]
    """The rows whose stamps are real."""
    first_date: datetime.datetime | None
    """That of the first frame's stamp, if it was kept."""
    set_up: datetime.datetime

    def row_at(self, time: float) -> int:
        """That of the newest frame by then, or -1."""
        return int(np.searchsorted(self.arrivals, time + LOGGED_TO, "right")) - 1

    def gaps(self) -> list[tuple[float, int]]:
        """When each gap in the frame numbers began, and how many frames it took."""
        lost = np.diff(self.numbers) - 1
        return [*zip(self.seconds[:-1][lost > 0].tolist(), lost[lost > 0].tolist(), strict=True)]


class Timeline:
    """Turns the times of stamps and logs into seconds since the first frame."""

    def __init__(self, start_time: float, start_date: datetime.datetime | None) -> None:
        """These are the origin of a run with no dated frames, and its date if it was recorded."""
        self.streams: list[FrameTimes] = []
        self._start_time, self._start_date = start_time, start_date

    @property
    def started(self) -> datetime.datetime | None:
        """The date of second 0, if anything tells it."""
        for each in sorted(self.streams, key=lambda each: each.seconds[0]):
            if each.first_date and len(each.dated):
                since = each.arrivals[each.dated[0]] - each.arrivals[0]
                return each.first_date + _SECOND * float(since - each.seconds[each.dated[0]])
        if any(each.first_date for each in self.streams):
            return None
        if not (self._start_date and self.streams):
            return self._start_date
        zero = self.streams[0].arrivals[0] - self.streams[0].seconds[0]
        return self._start_date + _SECOND * float(zero - self._start_time)

    def seconds(self, time: float) -> float:
        """That of the newest frame by then, plus the time since it came."""
        stream = next((stream for stream in self.streams if len(stream.dated)), None)
        if stream is None:
            return time - self._start_time
        newest = int(np.searchsorted(stream.dated, stream.row_at(time), "right")) - 1
        row = stream.dated[max(newest, 0)]
        return float(stream.seconds[row] + time - stream.arrivals[row])

    def place(self, commands: list[Command]) -> Iterator[tuple[float, Command]]:
        """A command comes its age after its frame, and a pulse keeps its length.

        By the newest frame alone, neither would hold for a file that is read at full speed.
        """
        offset = None
        for command in commands:
            at = self.seconds(command.time)
            if command.age is not None:
                at = self.after_cause(command.time, command.age, command.seq)
                if command.result != "refused":
                    offset = at - command.time
            elif offset is not None and command.result in ("safe", "not safe"):
                at, offset = command.time + offset, None if command.result == "safe" else offset
            yield at, command

    def after_cause(self, time: float, age: float, seq: int | None) -> float:
        """For what came of the frame that was stamped `age` before `time`."""
        for stream in self.streams:
            last = stream.row_at(time - age)
            first = int(np.searchsorted(stream.arrivals, time - age - LOGGED_TO))
            if first <= last:
                row = min(max(seq or 0, first), last)  # the frames of a backlog share one stamp
                return float(stream.seconds[row]) + age * (age < UNDATED)
        return self.seconds(time)
