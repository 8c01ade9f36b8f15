"""How a run reaches its workers, whichever engine hosts them."""

import threading
from concurrent.futures import Future
from typing import Any, Protocol

from ..plan import Edge, Plan
from ..runtime.worker import Worker
from ..tap import Tap, TapOutlet

CLOSE_TIMEOUT = 2.0


class Handle(Protocol):
    plan: Plan

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call a method of the worker. The future fails if its process has died."""

    def tap(self, edge: Edge, tap: Tap[Any]) -> None: ...

    def close(self) -> None:
        """Tear down what still runs, and release the worker."""


class ThreadHandle:
    """A worker in the launching process."""

    def __init__(self, plan: Plan, worker: Worker) -> None:
        self.plan = plan
        self._worker = worker

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(getattr(self._worker, method)(*arguments))
            except Exception as error:
                future.set_exception(error)

        # Not a pool, whose threads would hold up the interpreter's exit.
        threading.Thread(target=run, name=f"ranvier-{method}", daemon=True).start()
        return future

    def tap(self, edge: Edge, tap: Tap[Any]) -> None:
        self._worker.attach(TapOutlet(edge, tap))

    def close(self) -> None:
        self._worker.close(CLOSE_TIMEOUT)
