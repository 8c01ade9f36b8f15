"""Calling a node's own code: unlocked, timed, and with its notices and its stamp in place."""

import queue
import threading
from collections.abc import Callable
from typing import Any

from ..base.notices import NodeNotices, current_notices
from ..base.stamp import Stamp, now
from ..model.node import Node
from ..stats.metrics import Histogram
from .outputs import Outputs

LONG_HANDLER = 0.008
_WARY_CALLS = 16
"""For how many calls after a long one, or after the start, the next is expected to be long."""


class Caller:
    """The one way into a node's code. Its user holds `lock`, which it lets go of for each call."""

    node: Node
    """The copy that runs in this life."""

    def __init__(self, outputs: Outputs, lock: threading.Lock) -> None:
        self.outputs = outputs
        self.notices = NodeNotices(outputs.name)
        self.busy, self.latency = Histogram(), Histogram()
        self.busy_since: float | None = None
        self.alarms: queue.SimpleQueue[None] | None = None
        """Told of each call that may be long."""
        self._busy_in: Callable[..., Any] | None = None
        self._wary_calls = _WARY_CALLS
        self._lock = lock

    def call(self, function: Callable[..., Any], *arguments: Any) -> float:
        """Returns how many seconds it took."""
        self._busy_in = function
        self.busy_since = began = now()
        if self._wary_calls and self.alarms:
            self._wary_calls -= 1
            self.alarms.put(None)
        outer = current_notices.set(self.notices)
        self._lock.release()
        try:
            function(*arguments)
        finally:
            current_notices.reset(outer)
            self._lock.acquire()
            self.busy_since = None
        seconds = now() - began
        if seconds > LONG_HANDLER:
            self._wary_calls = _WARY_CALLS
        return seconds

    def handle(self, stamp: Stamp, handler: Callable[..., Any], *values: Any) -> None:
        outputs = self.outputs
        outputs.stamp, outputs.tick_time = stamp, None
        seconds = self.call(handler, *values)
        self.latency.add(now() - stamp.time)
        self.busy.add(seconds)

    def tick(self, acquired: float | None, handler: Callable[[], Any]) -> None:
        outputs = self.outputs
        # Minted on first use, so that a tick which sends nothing leaves no gap in the numbers.
        outputs.stamp, outputs.tick_time = None, acquired
        seconds = self.call(handler)
        if outputs.stamp is not None:
            self.latency.add(now() - outputs.stamp.time)
        self.busy.add(seconds)
        outputs.tick_time = None

    def busy_with(self) -> tuple[str, float] | None:
        """The method that is running, and for how many seconds. Safe from any thread."""
        if (began := self.busy_since) is None:
            return None
        return getattr(self._busy_in, "__name__", ""), now() - began
