"""The Ray actor that hosts one worker."""

import copyreg
import gc
import os
import sys
import threading
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle
from threadpoolctl import threadpool_limits

from ...runtime import signals
from ...runtime.opaque import Opaque
from ...runtime.reports import News
from ...runtime.worker import WorkerConfig
from ...transport.linked_worker import LinkedWorker, Network
from .launcher_link import ActorEnd
from .memory_file import MemoryFile
from .priority import give_way

_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_TEARDOWN_TIMEOUT = 2.0

# Only cloudpickle can carry a class that a script has defined. Both ends import this module.
copyreg.pickle(Opaque, lambda it: (Opaque, (None, it.pickled or cloudpickle.dumps(it.value))))


@dataclass(frozen=True)
class ProcessEnvironment:
    """What the launching process can see, and so its nodes should."""

    directory: str
    module_path: list[str]
    variables: dict[str, str]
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
        if self.variables:
            for name in ("HOME", "USERPROFILE"):
                os.environ.pop(name, None)
            os.environ.update(self.variables)
        # Libraries that are not loaded yet read the variables; the rest are told directly.
        os.environ.update({f"{name}_NUM_THREADS": str(self.threads) for name in _THREAD_SETTINGS})
        threadpool_limits(self.threads)
        if self.gives_way:
            give_way()


class _WorkerSubscriber:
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
    """A worker's process. It ends itself when its link to the launching process does.

    It is detached, as Ray would kill it without a teardown.
    """

    def __init__(self, far: Network | None) -> None:
        self._worker: LinkedWorker | None = None
        self._memory_file: MemoryFile | None = None
        self._signals = _WorkerSubscriber()
        signals.subscribe_worker(self._signals)  # Ray runs only the constructor on the main thread
        signals.set_blocked(False)
        self._link = ActorEnd(far, self._leave)

    def link_address(self) -> Any:
        return self._link.place

    def load(
        self,
        environment: ProcessEnvironment,
        pickled: bytes,
        config: bytes,
        network: Network | None,
    ) -> None:
        signals.set_blocked(False)  # for the nodes' thread, and the programs that they start
        environment.enter()
        if environment.is_embedded and sys.platform == "linux":
            self._memory_file = MemoryFile()
        plan, self._message_classes = cloudpickle.loads(pickled)
        self._link.is_ready.wait()
        loaded: WorkerConfig = cloudpickle.loads(config)
        self._worker = LinkedWorker(plan, loaded, network)
        self._signals.pass_to(self._worker)

    def call(self, method: str, *arguments: Any) -> Any:
        result = getattr(self._worker, method)(*arguments)
        if method == LinkedWorker.setup.__name__:
            # What exists now stays, and the collector need not walk it during a frame.
            gc.collect()
            gc.freeze()
        elif self._memory_file and isinstance(result, News) and result.snapshots:
            return self._memory_file.store(result)
        return result

    def _leave(self) -> None:
        threading.Timer(_TEARDOWN_TIMEOUT + 0.2, os._exit, [1]).start()
        if self._worker:
            self._worker.leave(_TEARDOWN_TIMEOUT)
        os._exit(0)
