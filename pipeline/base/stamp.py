"""Where and when a message began."""

import socket
from time import perf_counter as now
from typing import NamedTuple

__all__ = ["CLOCK", "LauncherClock", "Stamp", "now"]

# perf_counter is monotonic and shared by the processes of a host, so the host names the clock.
CLOCK = socket.gethostname()


class LauncherClock:
    """Times that cross hosts, or go into a recording, are on the launching host's clock."""

    offset = 0.0
    """What to add to this host's `now()`."""


class Stamp(NamedTuple):
    """Travels with every message, and is inherited by whatever its handler sends."""

    origin: str
    """The node that minted the stamp."""
    seq: int
    """Counts the origin's stamps from 0. A feedback edge's initial value has -1."""
    time: float
    """When the data was acquired, in seconds of `time.perf_counter()`."""
    clock: str = CLOCK
    """The host whose clock `time` was read from."""
    restarts: int = 0
    """How often the origin had been restarted."""
    sender: str = ""
    """The last node that sent it on."""

    @property
    def age(self) -> float:
        """Seconds since acquisition."""
        return now() - self.time
