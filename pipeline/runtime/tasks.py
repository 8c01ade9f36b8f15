"""The things that give a node a turn: an edge, a join or a timer."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ..base.stamp import now
from ..model.handlers import OnTimer
from .inbox import Inbox
from .join import Join

if TYPE_CHECKING:
    from .runner import Runner

_EXHAUSTED = object()


class EdgeTask:
    def __init__(self, runner: Runner, method: str, inbox: Inbox) -> None:
        self.inbox = inbox
        self._runner = runner
        self._method = method
        self._handler = getattr(runner.node, method)

    def run(self) -> bool:
        stamp = self.inbox.peek()
        if stamp is None:
            return False
        value = self.inbox.take()
        self.inbox.counts.delivered += 1
        if journal := self._runner.journal:
            journal.handling(self._method, stamp, [(self.inbox.edge.name, self.inbox.last_taken)])
        self._runner.handle(stamp, self._handler, value)
        return True


class JoinTask:
    def __init__(self, runner: Runner, method: str, join: Join) -> None:
        self.join = join
        self._runner = runner
        self._method = method
        self._handler = getattr(runner.node, method)

    def run(self) -> bool:
        match = self.join.next_match()
        if match is not None:
            if journal := self._runner.journal:
                journal.handling(self._method, match.stamp, match.causes)
            self._runner.handle(match.stamp, self._handler, *match.values)
        return match is not None


class TimerTask:
    def __init__(self, runner: Runner, method: str, cue: OnTimer) -> None:
        self.due = 0.0
        self.method = method
        self._runner = runner
        self._number = len(runner.timers)
        self._handler = handler = getattr(runner.node, method)
        self._seconds = cue.seconds
        self._items: Generator[Any, None, None] | None = None
        if inspect.isgeneratorfunction(handler):
            self._items = handler()
            self._into = cue.into._name if cue.into else next(iter(runner.node._layout.outputs))

    def run(self) -> bool:
        if now() < self.due:
            return False
        self.tick()
        return True

    def tick(self) -> None:
        runner = self._runner
        period = self._seconds(runner.node) if callable(self._seconds) else self._seconds
        started = now()
        due = self.due or started
        acquired = None
        if runner.is_live and period:
            # Like a camera, it keeps its own time: a late tick is an old frame, not a lost one.
            acquired, self.due = min(due, started), due + period
        else:
            self.due = due + period if due + period > started else started + period
        if acquired is None and self._items is None:
            acquired = started
        if runner.journal:
            runner.journal.ticking(self.method, self._number, acquired)
        self.fire(acquired)

    def fire(self, acquired: float | None) -> None:
        self._runner.tick(acquired, self._handler if self._items is None else self._advance)

    def close(self) -> None:
        if self._items is not None:
            self._items.close()

    def _advance(self) -> None:
        assert self._items is not None
        item = next(self._items, _EXHAUSTED)
        if item is _EXHAUSTED:
            self._runner.finishing = True
        else:
            self._runner.send(self._into, item, None)


Task = EdgeTask | JoinTask | TimerTask
