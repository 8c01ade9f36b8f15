"""How a run reaches its workers, whichever engine hosts them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from ..model.plan import Edge, Plan
from ..runtime.tap import Tap, TapOutlet
from ..runtime.worker import Orders, Worker

T = TypeVar("T")
CLOSE_TIMEOUT = 2.0


class Handle(Protocol):
    plan: Plan
    process: int
    host: str | None
    """None for the launching host."""

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the worker. The future fails if its process has died."""

    def await_loading(self) -> None:
        """Raises NodeError if the worker could not be made."""

    def tap(self, edge: Edge, tap: Tap[Any]) -> None: ...

    def fence(self) -> None:
        """Return once a process that is taken for dead can do nothing more."""

    def close(self) -> None:
        """Tear down what still runs, and release the worker."""


class Engine(Protocol):
    parts: dict[str, Plan]
    """By the name of the process."""

    def open(self, part: str, orders: Orders) -> Handle:
        """Begin to start a process. Raises GraphError if no host can take it."""

    def link(self, new: list[Handle], old: list[Handle]) -> None:
        """Open the edges among the new processes, and between them and the old ones."""


def in_thread(name: str, function: Callable[..., T], *arguments: Any) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    # Not a pool, whose threads would hold up the interpreter's exit.
    threading.Thread(target=run, name=f"ranvier-{name}", daemon=True).start()
    return future


class ThreadHandle:
    """A worker in the launching process."""

    def __init__(self, plan: Plan, process: int, worker: Worker) -> None:
        self.plan = plan
        self.process = process
        self.host: str | None = None
        self._worker = worker

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return in_thread(method, getattr(self._worker, method), *arguments)

    def await_loading(self) -> None:
        """It was made before its handle."""

    def tap(self, edge: Edge, tap: Tap[Any]) -> None:
        self._worker.attach(TapOutlet(edge, tap))

    def fence(self) -> None:
        self.close()

    def close(self) -> None:
        self._worker.close(CLOSE_TIMEOUT)


class InlineEngine:
    """Every node on one thread of this process, wherever the graph would place it."""

    def __init__(self, plan: Plan) -> None:
        self.parts = {"": plan}

    def open(self, part: str, orders: Orders) -> Handle:
        return ThreadHandle(self.parts[part], orders.process, Worker(self.parts[part], orders))

    def link(self, new: list[Handle], old: list[Handle]) -> None:
        """No edge leaves the process."""
