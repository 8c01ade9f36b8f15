"""The Ray actor that hosts one worker."""

import gc
import os
import sys
import threading
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle
from threadpoolctl import threadpool_limits

from ...runtime import signals
from ...runtime.reports import News
from ...runtime.worker import Orders
from ...transport.linked_worker import LinkedWorker, Network
from .launcher_link import ActorEnd
from .memory_file import Hatch
from .priority import give_way

_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_LAST_WORDS = 2.0


@dataclass(frozen=True)
class Surroundings:
    """What the launching process can see, and so its nodes should."""

    directory: str
    module_path: list[str]
    environment: dict[str, str]
    threads: int
    is_embedded: bool
    is_remote: bool
    gives_way: bool

    def enter(self) -> None:
        if not self.is_remote or os.path.isdir(self.directory):
            os.chdir(self.directory)
        paths = [self.module_path, sys.path]
        first, second = reversed(paths) if self.is_remote else paths
        sys.path[:] = dict.fromkeys([*first, *second])
        if self.environment:
            for name in ("HOME", "USERPROFILE"):
                os.environ.pop(name, None)
            os.environ.update(self.environment)
        # Libraries that are not loaded yet read the variables; the rest are told directly.
        os.environ.update({f"{name}_NUM_THREADS": str(self.threads) for name in _THREAD_SETTINGS})
        threadpool_limits(self.threads)
        if self.gives_way:
            give_way()


class _SignalRelay:
    """Passes this process's signals to its worker, which may not have been made yet."""

    def __init__(self) -> None:
        self._worker: LinkedWorker | None = None

    def pass_to(self, worker: LinkedWorker) -> None:
        self._worker = worker
        if name := signals.ending_signal():
            worker.hold(name)
            worker.end(name)

    def hold(self, reason: str) -> None:
        if self._worker:
            self._worker.hold(reason, by_launcher=False)

    def release(self, reason: str) -> None:
        if self._worker:
            self._worker.release(reason, by_launcher=False)

    def end(self, signal_name: str) -> None:
        if self._worker:
            self._worker.end(signal_name)


class Actor:
    """Detached, as Ray would kill it without a teardown. It ends itself when its lifeline does."""

    def __init__(self, far: Network | None) -> None:
        self._worker: LinkedWorker | None = None
        self._hatch: Hatch | None = None
        self._signals = _SignalRelay()
        signals.subscribe_worker(self._signals)  # Ray runs only the constructor on the main thread
        signals.set_blocked(False)
        self._lifeline = ActorEnd(far, self._leave)

    def lifeline(self) -> Any:
        return self._lifeline.place

    def load(
        self, surroundings: Surroundings, pickled: bytes, orders: bytes, network: Network | None
    ) -> None:
        signals.set_blocked(False)  # for the nodes' thread, and the programs that they start
        surroundings.enter()
        if surroundings.is_embedded and sys.platform == "linux":
            self._hatch = Hatch()
        plan, self._message_classes = cloudpickle.loads(pickled)
        self._lifeline.is_ready.wait()
        loaded: Orders = cloudpickle.loads(orders)
        self._worker = LinkedWorker(plan, loaded, network)
        self._signals.pass_to(self._worker)

    def call(self, method: str, *arguments: Any) -> Any:
        result = getattr(self._worker, method)(*arguments)
        if method == "setup":
            # What exists now stays, and the collector need not walk it during a frame.
            gc.collect()
            gc.freeze()
        elif self._hatch and isinstance(result, News) and result.snapshots:
            return self._hatch.park(result)
        return result

    def _leave(self) -> None:
        threading.Timer(_LAST_WORDS + 0.2, os._exit, [1]).start()
        if self._worker:
            self._worker.leave(_LAST_WORDS)
        os._exit(0)
