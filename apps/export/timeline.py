"""The one clock of an export or a report."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline.model.file_sources import UNKNOWN_AGE
from ranvier.sinks.actuators.log import Command
from ranvier.sinks.calcium.results import describe
from ranvier.sinks.calcium.store import Store

from .salvage import Losses

Clock = Literal["instrument", "arrival", "frames"]
LOGGED_TO = 1e-5  # seconds
_UNDATED = UNKNOWN_AGE / 2
_NAMES: dict[str | None, Clock] = {
    "instrument": "instrument",
    "stamp": "arrival",
    "index": "frames",
}


@dataclass
class Plane:
    name: str
    store: Store
    about: dict[str, NDArray[Any]]
    clock: Clock
    seconds: NDArray[np.float64]
    arrivals: NDArray[np.float64]
    """Each frame's stamp, on the clock of the commands."""
    dated: NDArray[np.int64]
    """The rows whose stamps are real. Frames of unknown age are stamped as a day old."""

    def row_at(self, time: float) -> int:
        """That of the newest frame by then, or -1."""
        return int(np.searchsorted(self.arrivals, time + LOGGED_TO, "right")) - 1


@dataclass
class Timeline:
    planes: list[Plane]
    start_time: float
    """The origin of a run with no dated frames, on the clock of the commands."""

    def seconds(self, time: float) -> float:
        """That of the newest frame by then, plus the time since it came."""
        plane = next((plane for plane in self.planes if len(plane.dated)), None)
        if plane is None:
            return time - self.start_time
        newest = int(np.searchsorted(plane.dated, plane.row_at(time), "right")) - 1
        row = plane.dated[max(newest, 0)]
        return float(plane.seconds[row] + time - plane.arrivals[row])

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
        for plane in self.planes:
            last = plane.row_at(time - age)
            first = int(np.searchsorted(plane.arrivals, time - age - LOGGED_TO))
            if first <= last:
                row = min(max(seq or 0, first), last)  # the frames of a backlog share one stamp
                return float(plane.seconds[row]) + age * (age < _UNDATED)
        return self.seconds(time)


def make_planes(
    stores: dict[str, Store],
    clock: Clock | None,
    is_live: bool | None,
    started: datetime.datetime | None,
    losses: Losses,
) -> list[Plane]:
    """`is_live` decides for a store that does not name its clock. `started` is the run's."""
    planes = []
    for name, store in stores.items():
        about, timing = describe(store), store.timing()
        own = _NAMES.get(timing.clock)
        chosen = clock or own or _guess_clock(store, about, timing.stamps, is_live, losses)
        seconds = timing.stamps if chosen == "arrival" else about["frame_index"] / store.fps
        if chosen == own == "instrument":
            seconds = timing.times
        arrivals = np.maximum.accumulate(timing.stamps)
        lead = (started or store.started) - (store.first_frame or started or store.started)
        dated = np.flatnonzero(timing.stamps - timing.stamps[0] > lead.total_seconds() - _UNDATED)
        planes.append(Plane(name, store, about, chosen, seconds, arrivals, dated))
    if planes and any(plane.clock != "frames" for plane in planes):
        _start_at_zero(planes)
    return planes


def date_of_zero(planes: list[Plane]) -> datetime.datetime | None:
    """None unless a store knows when one of its frames was taken."""
    for plane in sorted(planes, key=lambda plane: plane.seconds[0]):
        if plane.store.first_frame and len(plane.dated):
            row = plane.dated[0]
            since = plane.arrivals[row] - plane.arrivals[0] - plane.seconds[row]
            return plane.store.first_frame + datetime.timedelta(seconds=float(since))
    return None


def _start_at_zero(planes: list[Plane]) -> None:
    starts = np.array([(plane.seconds[0], plane.arrivals[0]) for plane in planes])
    own, stamped = (starts - starts.min(axis=0)).T
    # The planes of one instrument begin within a period, or when their stamps say.
    slack = 1 + max(1 / plane.store.fps for plane in planes)
    shares_clock = len({plane.clock for plane in planes}) == 1 and np.ptp(own - stamped) <= slack
    for plane, offset in zip(planes, own if shares_clock else stamped, strict=True):
        plane.seconds = plane.seconds - plane.seconds[0] + offset


def _guess_clock(
    store: Store,
    about: dict[str, NDArray[Any]],
    stamps: NDArray[np.float64],
    is_live: bool | None,
    losses: Losses,
) -> Clock:
    if is_live is not None or len(stamps) < 2:
        return "arrival" if is_live else "frames"
    periods = np.diff(stamps) / np.maximum(np.diff(about["frame_index"]), 1)
    pace = float(np.median(periods)) * store.fps
    clock: Clock = "arrival" if 0.75 < pace < 1.25 else "frames"
    if pace > 0.5:  # or they came too fast for a live source
        losses.add(
            f"The results do not say whether the frames came live. {store.fps / pace:.3g} came a "
            f"second, and fps is {store.fps:g}, so the clock is '{clock}'; export's --clock sets "
            "another."
        )
    return clock
