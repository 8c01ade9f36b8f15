"""Keeping a process's edges moving during a long handler, so that its next message is fresh."""

import contextlib
import queue
import threading
from collections.abc import Callable
from dataclasses import dataclass

from ..base.stamp import now
from .caller import LONG_HANDLER, Caller
from .inbox import Inbox

_LONGEST_REST = 0.5
_MESSAGES_A_REST = 4
"""Half of those that may be on their way unacknowledged, on an edge that never pushes back."""


@dataclass
class LinkService:
    """Serves the links to other processes, from a thread of its own, while a handler runs.

    It sleeps all it can, since each look takes the interpreter from the nodes. A node whose
    handlers have lately been long wakes it as each begins. In case another's is long, it looks as
    often as the fastest of `inboxes` needs.
    """

    callers: list[Caller]
    inboxes: list[Inbox]
    serve: Callable[[], None]
    closing: threading.Event

    def __post_init__(self) -> None:
        self._alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._counted = now(), [0] * len(self.inboxes)
        for caller in self.callers:
            caller.alarms = self._alarms

    def watch(self) -> None:
        """Returns once the process is closing."""
        rest = LONG_HANDLER
        while not self.closing.is_set():
            with contextlib.suppress(queue.Empty):
                self._alarms.get(timeout=rest)
            while not self._alarms.empty():
                self._alarms.get()
            self._see_handler_out()
            rest = max(min(2 * rest, self._longest_safe_rest()), LONG_HANDLER)

    def _see_handler_out(self) -> None:
        for caller in self.callers:
            began = caller.busy_since
            while began is not None and caller.busy_since == began:
                if now() - began > LONG_HANDLER:
                    self.serve()
                if self.closing.wait(LONG_HANDLER):
                    return

    def _longest_safe_rest(self) -> float:
        then, before = self._counted
        time, counts = self._counted = now(), [inbox.received for inbox in self.inboxes]
        most = max((new - old for old, new in zip(before, counts, strict=True)), default=0)
        rest = _MESSAGES_A_REST * (time - then) / most if most else _LONGEST_REST
        return min(rest, _LONGEST_REST)
