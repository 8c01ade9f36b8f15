"""Watching an output from the launching process."""

import contextlib
import math
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from ..base.stamp import Stamp
from ..codec.parcel import Parcel, pack
from ..model.plan import Edge, Endpoint
from ..model.policies import Latest
from .outlet import Outlet

T = TypeVar("T")
_IN_FLIGHT = 8


class Tap(Generic[T]):
    """The messages of an output. It never slows the graph.

    One from `Graph.tap` keeps them all, and one with a `size` only the newest. Iterating gives
    each value until the output ends.
    """

    def __init__(self, size: int | None, interval: float = 0.0, max_bytes: int = 0) -> None:
        self.stamp: Stamp | None = None
        """The stamp of the value read last."""
        self.dropped = 0
        """How many messages were never read, for want of room."""
        self._size = size or math.inf
        self._interval = interval
        self._max_bytes = 0 if size else max_bytes
        self._unread: deque[tuple[Stamp, T, int]] = deque()
        self._unread_bytes = 0
        self._changed = threading.Condition()
        self._ended = False
        self._is_overfull = False

    def get(self, timeout: float | None = None) -> T:
        """The oldest unread value. Raises TimeoutError, or EOFError once the output has ended.

        A tap that ran out of `max_bytes` gives what it has kept, and then raises OverflowError.
        """
        with self._changed:
            if not self._changed.wait_for(
                lambda: self._unread or self._ended or self._is_overfull, timeout
            ):
                raise TimeoutError(f"no message came within {timeout} s")
            if not self._unread and self._is_overfull:
                raise OverflowError(
                    f"more than {self._max_bytes:,} bytes waited in the tap, so it missed the "
                    "rest; read it while the run goes on, or give Graph.tap more max_bytes"
                )
            if not self._unread:
                raise EOFError("the output has ended")
            self.stamp, value, size = self._unread.popleft()
            self._unread_bytes -= size
            return value

    def __iter__(self) -> Iterator[T]:
        with contextlib.suppress(EOFError):
            while True:
                yield self.get()

    def _edge_from(self, source: Endpoint) -> Edge:
        policy = Latest(_IN_FLIGHT if self._max_bytes else int(self._size))
        target = Endpoint("", "tap")
        return Edge(source, target, policy, interval=self._interval, max_bytes=self._max_bytes)

    def _put(self, stamp: Stamp, value: T) -> None:
        size = pack(value).footprint() if self._max_bytes else 0
        with self._changed:
            self._is_overfull |= self._unread_bytes + size > self._max_bytes
            if self._is_overfull:
                self.dropped += 1
            else:
                self._unread.append((stamp, value, size))
                self._unread_bytes += size
            if len(self._unread) > self._size:
                self._unread.popleft()
                self.dropped += 1
            self._changed.notify_all()

    def _count_missed(self, count: int) -> None:
        with self._changed:
            self.dropped += count

    def _end(self, is_overfull: bool = False) -> None:
        with self._changed:
            self._ended = True
            self._is_overfull |= is_overfull
            self._changed.notify_all()


class TapOutlet(Outlet):
    """Feeds a tap from a node in the same process."""

    def __init__(self, edge: Edge, tap: Tap[Any]) -> None:
        super().__init__(edge, leaves_process=True)
        self._tap = tap

    def end(self) -> None:
        self._tap._end()

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        self._tap._put(stamp, parcel.frozen().unpack())
