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
class StoredValue:
    """Where another process of this host can read what a `MemoryFile` holds."""

    path: str

    def read(self) -> Any:
        """Call it on a thread of its own. Raises OSError if the actor has died since."""
        let_thread_give_way(threading.get_native_id())
        with open(self.path, "rb") as file:
            return pickle.load(file)


class MemoryFile:
    """A file in memory that holds one value, which must be read before the next is stored."""

    def __init__(self) -> None:
        self._descriptor = os.memfd_create("ranvier-answers")

    def store(self, value: object) -> StoredValue:
        with open(self._descriptor, "wb", closefd=False) as file:
            file.seek(0)
            cloudpickle.dump(value, file)
            file.truncate()
        return StoredValue(f"/proc/{os.getpid()}/fd/{self._descriptor}")
