"""The Ray actor that hosts one worker."""

import gc
import os
import sys
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle
from threadpoolctl import threadpool_limits

from ..transport.linked_worker import LinkedWorker
from ..transport.wire import Address

_THREAD_SETTINGS = ("OMP", "OPENBLAS", "MKL", "NUMBA")


@dataclass(frozen=True)
class Surroundings:
    """What the launching process can see, and so its nodes should."""

    directory: str
    module_path: list[str]
    environment: dict[str, str]
    threads: int

    def enter(self) -> None:
        os.chdir(self.directory)
        sys.path[:] = dict.fromkeys([*self.module_path, *sys.path])
        if self.environment:
            for name in ("HOME", "USERPROFILE"):
                os.environ.pop(name, None)
            os.environ.update(self.environment)
        # Libraries that are not loaded yet read the variables; the rest are told directly.
        os.environ.update({f"{name}_NUM_THREADS": str(self.threads) for name in _THREAD_SETTINGS})
        threadpool_limits(self.threads)


class Actor:
    def load(self, surroundings: Surroundings, plan: bytes) -> Address:
        surroundings.enter()
        self._worker = LinkedWorker(cloudpickle.loads(plan))
        return self._worker.address()

    def call(self, method: str, *arguments: Any) -> Any:
        result = getattr(self._worker, method)(*arguments)
        if method == "setup":
            # What exists now stays, and the collector need not walk it during a frame.
            gc.collect()
            gc.freeze()
        return result
