"""How a run reaches its workers, whichever engine hosts them."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, TypeVarTuple

from ..model.plan import Edge, Plan
from ..runtime.tap import Tap, TapOutlet
from ..runtime.worker import Worker, WorkerConfig
from .worker_api import WorkerApi

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
W = TypeVar("W", bound=WorkerApi)
W_co = TypeVar("W_co", bound=WorkerApi, covariant=True)
Local = TypeVar("Local", bound=Worker)
CLOSE_TIMEOUT = 2.0


class Handle(Protocol[W_co]):
    """The launching process's hold on one worker."""

    plan: Plan
    process: int
    host: str | None
    """None for the launching host."""

    def call(self, method: Callable[[W_co, *Ts], T], *arguments: *Ts) -> Future[T]:
        """Call a method of the worker. The future fails if its process has died."""

    def await_loading(self) -> None:
        """Raises NodeError if the worker could not be made."""

    def tap(self, edge: Edge, tap: Tap[Any]) -> None: ...

    def fence(self) -> None:
        """Return once a process that is taken for dead can do nothing more."""

    def close(self) -> None:
        """Tear down what still runs, and release the worker."""


class Engine(Protocol[W]):
    """What starts a run's workers and connects them."""

    parts: dict[str, Plan]
    """By the name of the process."""

    def open(self, part: str, config: WorkerConfig) -> Handle[W]:
        """Begin to start a process. Raises GraphError if no host can take it."""

    def link(self, new: list[Handle[W]], old: list[Handle[W]]) -> None:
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


@dataclass(eq=False)
class ThreadHandle(Generic[Local]):
    """A worker in the launching process."""

    plan: Plan
    process: int
    worker: Local
    host: str | None = None

    def call(self, method: Callable[[Local, *Ts], T], *arguments: *Ts) -> Future[T]:
        return in_thread(method.__name__, getattr(self.worker, method.__name__), *arguments)

    def await_loading(self) -> None:
        """It was made before its handle."""

    def tap(self, edge: Edge, tap: Tap[Any]) -> None:
        self.worker.attach(TapOutlet(edge, tap))

    def fence(self) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close(CLOSE_TIMEOUT)


class InlineEngine:
    """Every node on one thread of this process, wherever the graph would place it."""

    def __init__(self, plan: Plan) -> None:
        self.parts = {"": plan}

    def open(self, part: str, config: WorkerConfig) -> Handle[Worker]:
        return ThreadHandle(self.parts[part], config.process, Worker(self.parts[part], config))

    def link(self, new: list[Handle[Worker]], old: list[Handle[Worker]]) -> None:
        """No edge leaves the process."""
