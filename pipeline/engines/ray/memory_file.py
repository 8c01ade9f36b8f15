"""Passing large answers from an actor to the launching process, on one Linux host, without Ray.

Through Ray's object store they would keep several threads busy at full priority, and a frame
would wait for a core. Here the only work is one copy in, and one copy out at low priority.
"""

import os
import pickle
import threading
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from .priority import let_thread_give_way


@dataclass(frozen=True)
class Parked:
    path: str

    def collect(self) -> Any:
        """Call it on a thread of its own. Raises OSError if the actor has died since."""
        let_thread_give_way(threading.get_native_id())
        with open(self.path, "rb") as file:
            return pickle.load(file)


class Hatch:
    """A file in memory that holds one value, which must be collected before the next is parked."""

    def __init__(self) -> None:
        self._descriptor = os.memfd_create("ranvier-hatch")

    def park(self, value: object) -> Parked:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.seek(0)
            cloudpickle.dump(value, file)
            file.truncate()
        return Parked(f"/proc/{os.getpid()}/fd/{self._descriptor}")
