"""Watching an output from the launching process."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from .payload import Parcel
from .plan import Edge
from .runtime.outlet import Outlet
from .stamp import Stamp

T = TypeVar("T")


class Tap(Generic[T]):
    """The newest messages of an output. It never slows the graph: unread messages are dropped.

    Iterating gives each value until the output ends.
    """

    def __init__(self, size: int, interval: float = 0.0) -> None:
        self.stamp: Stamp | None = None
        """The stamp of the value read last."""
        self.dropped = 0
        """How many messages were never read, for want of room."""
        self._size = size
        self._interval = interval
        self._unread: deque[tuple[Stamp, T]] = deque()
        self._changed = threading.Condition()
        self._ended = False

    def get(self, timeout: float | None = None) -> T:
        """The oldest unread value. Raises TimeoutError, or EOFError once the output has ended."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._unread or self._ended, timeout):
                raise TimeoutError(f"no message came within {timeout} s")
            if not self._unread:
                raise EOFError("the output has ended")
            self.stamp, value = self._unread.popleft()
            return value

    def __iter__(self) -> Iterator[T]:
        while True:
            try:
                value = self.get()
            except EOFError:
                return
            yield value

    def _put(self, stamp: Stamp, value: T) -> None:
        with self._changed:
            self._unread.append((stamp, value))
            if len(self._unread) > self._size:
                self._unread.popleft()
                self.dropped += 1
            self._changed.notify()

    def _count_missed(self, count: int) -> None:
        with self._changed:
            self.dropped += count

    def _end(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()


class TapOutlet(Outlet):
    """Feeds a tap from a node in the same process."""

    def __init__(self, edge: Edge, tap: Tap[Any]) -> None:
        super().__init__(edge, leaves_process=True)
        self._tap = tap

    def is_full(self) -> bool:
        return False

    def mark(self, stamp: Stamp) -> None:
        """A tap shows messages, and a mark is none."""

    def end(self) -> None:
        self._tap._end()

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        self._tap._put(stamp, parcel.frozen().unpack())
