"""When a Micro-Manager frame's exposure began, at the earliest, on our clock."""

import datetime
import math
from collections import deque

from ranvier.pipeline import notice
from ranvier.pipeline.base.stamp import now

_DRIFT = 2e-4
"""The most by which two crystal clocks differ."""
_LONGEST_COPY = 0.5
"""The core dates a frame before it copies it into its buffer."""
_LONG_DELAY = 1.0
_EPOCH = datetime.datetime(2000, 1, 1)


def _local_seconds(time: datetime.datetime | None = None) -> float:
    return ((time or datetime.datetime.now()) - _EPOCH).total_seconds()


def _wall_offset() -> float:
    return -now() + _local_seconds()  # in this order, a pause between the two adds to the age


class CameraClock:
    """Dates a camera's frames by the core's tags and the camera's own times.

    Make it before the camera starts. A `readout` of None stands for a whole frame interval.
    """

    def __init__(self, exposure: float, readout: float | None) -> None:
        self._exposure, self._readout = exposure, readout
        self._received = self._began = now()
        self.saw_nothing(self._began)
        self._camera_offset, self._elapsed = math.inf, -math.inf
        self._recent: deque[tuple[int, float]] = deque(maxlen=32)

    def saw_nothing(self, at: float) -> None:
        """The core's buffer was empty at this time or later."""
        offset = _wall_offset()
        self._empty_at, self._wall_offsets = at, (offset, offset)

    def began(self, index: int, received_by_core: str, elapsed: float | None) -> float:
        read_out, latest = self._arrival(received_by_core)
        if elapsed is not None and math.isfinite(elapsed):
            read_out = min(read_out, self._by_camera(elapsed, latest))
        self._recent.append((index, read_out))
        readout, (first, first_at) = self._readout, self._recent[0]
        if readout is None:  # a camera cannot read frames out more slowly than it delivers them
            readout = (read_out - first_at) / (index - first) if index > first else math.inf
        self._began = max(self._began, read_out - max(readout, 0) - self._exposure)
        return self._began

    def _arrival(self, received_by_core: str) -> tuple[float, float]:
        """The earliest and the latest time at which the core can have got a frame.

        It gives local time, which steps with summer time and when the clock is set.
        """
        offsets = *self._wall_offsets, _wall_offset()
        self._wall_offsets = least, most = min(offsets), max(offsets)
        local, at = _local_seconds(datetime.datetime.fromisoformat(received_by_core)), now()
        is_possible = self._empty_at - _LONGEST_COPY <= local - most <= at
        self._received = max(self._received, local - most if is_possible else self._empty_at)
        return self._received, min(local - least, at) if is_possible else at

    def _by_camera(self, elapsed: float, arrival: float) -> float:
        """A frame that comes later than the camera's own time foretells has waited on the way."""
        step, self._elapsed = elapsed - self._elapsed, elapsed
        allowed = self._camera_offset + _DRIFT * step if step >= 0 else math.inf
        self._camera_offset = min(allowed, arrival - elapsed)
        if (delay := self._received - elapsed - self._camera_offset) > _LONG_DELAY:
            notice(
                f"Frames reach Micro-Manager {delay:.1f} s later than the camera's own times "
                "foretell, and count as that much older.",
                topic="delayed",
            )
        return elapsed + self._camera_offset
