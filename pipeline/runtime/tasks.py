"""The things that give a node a turn: an edge, a join or a timer."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from ..handlers import OnTimer
from ..stamp import now
from .inbox import Inbox
from .join import Join

if TYPE_CHECKING:
    from .runner import Runner

_EXHAUSTED = object()


class EdgeTask:
    def __init__(self, runner: Runner, handler: Callable[..., Any], inbox: Inbox) -> None:
        self.inbox = inbox
        self._runner = runner
        self._handler = handler

    def run(self) -> bool:
        stamp = self.inbox.peek()
        if stamp is None:
            return False
        value = self.inbox.take()
        self.inbox.counts.delivered += 1
        self._runner.handle(stamp, self._handler, value)
        return True


class JoinTask:
    def __init__(self, runner: Runner, handler: Callable[..., Any], join: Join) -> None:
        self.join = join
        self._runner = runner
        self._handler = handler

    def run(self) -> bool:
        match = self.join.next_match()
        if match is not None:
            self._runner.handle(match[0], self._handler, *match[1])
        return match is not None


class TimerTask:
    def __init__(self, runner: Runner, handler: Callable[..., Any], cue: OnTimer) -> None:
        self.due = 0.0
        self._runner = runner
        self._handler = handler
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
        if self._items is None:
            runner.tick(started if acquired is None else acquired, self._handler)
        else:
            runner.tick(acquired, self._advance)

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
