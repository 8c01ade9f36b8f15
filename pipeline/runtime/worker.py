"""One process's part of a run, as the launching process commands it.

Its methods may be called from any thread. They block, except for `stop` and `abort`.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ..errors import GraphError
from ..metrics import EdgeStats
from ..plan import Edge, Plan
from ..stamp import now
from .inbox import Inbox
from .outlet import LocalOutlet, Outlet
from .reports import Failure, Report
from .runner import Runner
from .scheduler import Scheduler

if TYPE_CHECKING:
    from ..recording.files import Files

T = TypeVar("T")


class Worker:
    """Runs a plan whose edges all stay in this process."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._scheduler = Scheduler()
        self._runners = {
            name: Runner(name, placed.node, self._scheduler.lock)
            for name, placed in plan.nodes.items()
        }
        self._scheduler.runners = self._runners
        self._inboxes = {e.name: Inbox(e) for e in plan.edges if e.target.node in plan.nodes}
        self._outlets: dict[str, Outlet] = {}
        for inbox in self._inboxes.values():
            self._runners[inbox.edge.target.node].add_inbox(inbox)

    def record(self, folder: "Files") -> None:
        """Give each node a journal, before its `setup()`."""
        from ..recording.journal import Journal

        for runner in self._runners.values():
            journal = Journal(runner, self._plan, folder, self._scheduler.events.put)
            runner.journal = journal
            self._scheduler.chores.append(journal.catch_up)

    def setup(self) -> Failure | None:
        """Connect the edges and run each node's `setup()`. Returns the first failure."""
        return self._between_handlers(self._setup)

    def start(self) -> None:
        self._between_handlers(self._scheduler.start)

    def set(self, name: str, changes: dict[str, Any]) -> Exception | None:
        """Returns the refusal, if any, which keeps its type that way on both engines."""

        def apply() -> None:
            if self._runners[name].ended:
                raise GraphError(f"'{name}' has ended, so its parameters cannot change")
            self._runners[name].set(changes)

        error = self._scheduler.submit(apply).exception()
        return error if isinstance(error, Exception) else None

    def attach(self, outlet: Outlet) -> None:
        """Add an outlet that is no edge of the graph: a tap."""
        self._between_handlers(lambda: self._runners[outlet.edge.source.node].add_outlet(outlet))

    def stop(self) -> None:
        """End the sources, and let the rest drain."""
        for runner in self._runners.values():
            self._scheduler.submit(runner.stop)

    def abort(self) -> None:
        """End every node now, dropping what waits."""
        self._scheduler.submit(self._scheduler.end_all)

    def next_event(self) -> Failure | Report:
        """Each failure as it happens, and last the final report."""
        return self._scheduler.events.get() or self.report()

    def report(self) -> Report:
        """Answers even while a handler hangs."""
        done = self._scheduler.done
        edges = {name: inbox.counts.copy() for name, inbox in self._inboxes.items()}
        for name, outlet in self._outlets.copy().items():
            edges[name] = edges.get(name, EdgeStats()) + outlet.counts.copy()
        nodes = {name: runner.stats.copy() for name, runner in self._runners.items()}
        began = {name: runner.busy_since for name, runner in self._runners.items()}
        busy = {name: now() - at for name, at in began.items() if at is not None}
        return Report(nodes, edges, self._witnessed(), busy, done)

    def close(self, timeout: float) -> None:
        self._scheduler.close(timeout)

    def _between_handlers(self, command: Callable[[], T]) -> T:
        return self._scheduler.submit(command).result()

    def _setup(self) -> Failure | None:
        for edge in self._plan.edges:
            if edge.source.node in self._runners:
                self._outlets[edge.name] = self._open_outlet(edge)
                self._runners[edge.source.node].add_outlet(self._outlets[edge.name])
        for name, runner in self._runners.items():
            runner.begin_life(0)
            setup = functools.partial(runner.setup, self._plan.capacity_upstream(name))
            if self._scheduler.guarded(runner, setup):
                return self._scheduler.events.get()
        return None

    def _open_outlet(self, edge: Edge) -> Outlet:
        return LocalOutlet(self._inboxes[edge.name], self._plan.leaves_process(edge))

    def _witnessed(self) -> dict[str, EdgeStats]:
        return {}
