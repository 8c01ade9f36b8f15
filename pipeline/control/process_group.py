"""A run's processes: starting them, replacing one, and letting them go."""

import concurrent.futures
import contextlib
import itertools
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from ..base.errors import GraphError, NodeError
from ..base.notices import Notice, warn
from ..engines.handle import Engine, Handle, in_thread
from ..model.plan import Endpoint, Plan
from ..runtime.reports import Life
from ..runtime.tap import Tap
from ..runtime.worker import OpenJournal, Orders

_HOLD_TIMEOUT = 3.5


class Crew:
    def __init__(self, plan: Plan, engine: Engine, open_journal: OpenJournal | None) -> None:
        self.parts = engine.parts
        self.handles: dict[str, Handle] = {}
        """The processes that are linked and not known to be dead, by name."""
        self.lives = {name: Life() for name in plan.nodes}
        self.live: set[str] = set()
        self._engine = engine
        self._holds: set[str] = set()
        self._open_journal = open_journal
        self._taps: list[tuple[Endpoint, Tap[Any]]] = []
        self._numbers = itertools.count(1)
        self._unreleased: set[Handle] = set()
        self._is_closed = False
        self._linking = threading.Lock()
        self._tapping = threading.Lock()
        self._tapped: dict[str, Handle] = {}

    def part_of(self, node: str) -> str:
        return next(name for name, part in self.parts.items() if node in part.nodes)

    def tell_all(self, method: str, *arguments: Any) -> list[Future[Any]]:
        return [handle.call(method, *arguments) for handle in self.handles.copy().values()]

    def hold(self, reason: str, waits: bool = True) -> None:
        """Make every actuator safe, and have it refuse commands until `release`."""
        self._holds.add(reason)
        concurrent.futures.wait(self.tell_all("hold", reason), _HOLD_TIMEOUT * waits)

    def release(self, reason: str) -> None:
        self._holds.discard(reason)
        concurrent.futures.wait(self.tell_all("release", reason), _HOLD_TIMEOUT)

    def launch(self, taps: Mapping[Endpoint, Tap[Any]]) -> None:
        """Raises NodeError."""
        handles = {part: self._open(part) for part in self.parts}
        for handle in handles.values():
            handle.await_loading()
        self._engine.link([*handles.values()], [])
        self.handles, self._tapped = handles, dict(handles)
        for source, tap in taps.items():
            self.tap(source, tap)
        for handle in handles.values():
            self._repeat_holds(handle)
        for failure in filter(None, self._ask_all("setup")):
            self._warn_of_notices()
            raise failure.as_error()
        self.live = {name for report in self._ask_all("report") for name in report.live}

    def start(self) -> None:
        self._ask_all("start", self.live)

    def replace(self, part: str, dead: Handle | None) -> Handle:
        """Start a process in place of a dead one, up to the end of its nodes' `setup()`."""
        if dead:
            self.bury(dead)
        handle = self._open(part)
        try:
            handle.await_loading()
        except NodeError:
            self.bury(handle)
            raise
        # One at a time, so that of two new neighbours exactly one calls the other.
        with self._linking:
            self._engine.link([handle], [*self.handles.copy().values()])
            self.handles[part] = handle
        with self._tapping:
            self._tapped[part] = handle
            for source, tap in self._taps:
                if source.node in handle.plan.nodes and not tap._ended:
                    _attach(handle, source, tap)
        self._repeat_holds(handle)
        handle.call("setup").exception()  # if it has died again, its next event will say so
        return handle

    def bury(self, dead: Handle) -> None:
        dead.fence()
        self._unreleased.discard(dead)

    def tap(self, source: Endpoint, tap: Tap[Any]) -> None:
        with self._tapping:
            self._taps.append((source, tap))
            _attach(self._tapped[self.part_of(source.node)], source, tap)

    def close(self) -> None:
        self._is_closed = True
        closing = [in_thread("close", handle.close) for handle in self._unreleased.copy()]
        try:
            for future in closing:
                future.exception()
            for future in closing:
                future.result()
        finally:
            for _, tap in self._taps:
                tap._end()

    def _warn_of_notices(self) -> None:
        """No supervisor will, after a failed launch, and a guess may be what explains it."""
        for report in concurrent.futures.wait(self.tell_all("report"), _HOLD_TIMEOUT).done:
            for raised in () if report.exception() else report.result().notices:
                with contextlib.suppress(Notice):  # as an error, it would hide the failure
                    warn(raised)

    def _repeat_holds(self, handle: Handle) -> None:
        for reason in self._holds.copy():
            handle.call("hold", reason).exception()
            if reason not in self._holds:  # its release may have overtaken this
                handle.call("release", reason)

    def _open(self, part: str) -> Handle:
        lives = {name: self.lives[name] for name in self.parts[part].nodes}
        handle = self._engine.open(part, Orders(next(self._numbers), lives, self._open_journal))
        self._unreleased.add(handle)
        if self._is_closed:
            handle.close()
            raise GraphError("the run has ended")
        return handle

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        answers = []
        for handle, future in zip(
            self.handles.values(), self.tell_all(method, *arguments), strict=True
        ):
            if error := future.exception():
                names = ", ".join(handle.plan.nodes)
                raise NodeError(names, f"its process died during {method}", str(error))
            answers.append(future.result())
            if method == "setup" and answers[-1]:
                break  # the other setups may take long, and no longer matter
        return answers


def _attach(handle: Handle, source: Endpoint, tap: Tap[Any]) -> None:
    try:
        handle.tap(tap._edge_from(source), tap)
    except Exception:
        if handle.call("report").exception() is None:  # if it is dead, its successor gets the tap
            raise
