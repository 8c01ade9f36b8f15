"""Which runs keep their raw data, and for how long the disk can take it."""

import contextlib
import math
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich import filesize

from ranvier.pipeline import Graph, Node, notice
from ranvier.pipeline.model.file_sources import FileSource
from ranvier.sources import VirtualMicroscope, ZmqSource

RECORDING = "recording"
_FIRST_LOOK = 1.0
_WINDOW = 30.0
_WARN_AT = 60.0, 600.0
"""Seconds before the disk is full."""


def has_fleeting_data(graph: Graph) -> bool:
    """Whether a source's data is on no disk, and cannot be made again."""
    sources = filter(graph.describe().is_source, graph.placed)
    return any(_is_fleeting(graph.placed[name].node) for name in sources)


def _is_fleeting(source: Node) -> bool:
    if isinstance(source, FileSource | VirtualMicroscope):
        return False
    try:
        return isinstance(source, ZmqSource) or source.is_live()
    except AttributeError:  # it knows only after setup()
        return True


class _Sample(NamedTuple):
    """The bytes recorded and the bytes free, at one moment."""

    time: float
    recorded: int
    free: int


class DiskWatch:
    """Watches the disk of a recording, or else of the results, from the first data on."""

    def __init__(
        self, folder: Path, is_recording: bool, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._folder = folder
        self._is_recording = self._owes_forecast = is_recording
        self._clock = clock
        self._began: float | None = None
        self._samples: deque[_Sample] = deque()
        self._warn_at = [*_WARN_AT]

    def announce(self) -> None:
        free = filesize.decimal(shutil.disk_usage(self._folder).free)
        print(f"The raw data is kept in {self._folder}, where {free} are free.", file=sys.stderr)

    def check(self, share: float | None) -> None:
        """`share` is how much of the run is done, if its end is known."""
        try:
            last = _Sample(self._clock(), self._recorded(), shutil.disk_usage(self._folder).free)
        except OSError:  # if the folder is gone, its writers say so
            return
        if self._owes_forecast and self._samples and last.recorded == self._samples[-1].recorded:
            return  # a rate is taken from one frame to another
        self._began = last.time if self._began is None else self._began
        self._samples.append(last)
        while len(self._samples) > 2 and last.time - self._samples[1].time >= _WINDOW:
            self._samples.popleft()
        first = self._samples[0]
        if (span := last.time - first.time) < _FIRST_LOOK:
            return
        # The second counts results and other programs too, whose bursts a short look overrates.
        ours, all_told = (last.recorded - first.recorded) / span, (first.free - last.free) / span
        if self._owes_forecast and ours > 0:
            self._owes_forecast, rate = False, max(ours, all_told)
            size, lasts = filesize.decimal(round(rate)), _as_time(last.free / rate)
            print(f"At {size} a second, the disk will last {lasts}.", file=sys.stderr)
        rate = max(ours, all_told) if span >= _WINDOW else ours
        left = last.free / rate if rate > 0 else math.inf
        needed = (last.time - self._began) * (1 - share) / share if share else math.inf
        if self._warn_at and left < min(self._warn_at[-1], needed):
            self._warn_at = [seconds for seconds in self._warn_at if seconds <= left]
            notice(
                f"The disk of {self._folder} will be full in about {_as_time(left)}, which ends "
                f"the run. {filesize.decimal(last.free)} are free."
            )

    def _recorded(self) -> int:
        size = 0
        if self._is_recording:
            for path in (*self._folder.glob("*.tif"), *self._folder.glob("logs/*.log")):
                with contextlib.suppress(FileNotFoundError):
                    size += path.stat().st_size
        return size


def _as_time(seconds: float) -> str:
    units = {"days": 86400, "hours": 3600, "minutes": 60}
    name = next((name for name, unit in units.items() if seconds >= 2 * unit), "seconds")
    return f"{math.floor(seconds / units.get(name, 1))} {name}"
