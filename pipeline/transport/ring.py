"""Equal slots of shared memory that a sender fills and a receiver lends to its node."""

import contextlib
import mmap
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..payload import Array, ReadOnlyMemory, describe_dtype, read_dtype

Layout = Sequence[Sequence[Any]]
LENDABLE = 4
"""Slots that a receiver's node may keep. Past that, messages are copied on receipt."""
_ALIGNMENT = 64
_BUDGET = 256 << 20


def lay_out(arrays: Sequence[Array]) -> tuple[list[tuple[Any, ...]], int]:
    """Each array's shape, dtype and offset in a buffer, and that buffer's size."""
    layout, size = [], 0
    for array in arrays:
        layout.append((array.shape, describe_dtype(array.dtype), size))
        size += array.nbytes + -array.nbytes % _ALIGNMENT
    return layout, size


def write_arrays(arrays: Sequence[Array], layout: Layout, memory: Any, start: int) -> None:
    for array, (shape, _, offset) in zip(arrays, layout, strict=True):
        np.ndarray(shape, array.dtype, memory, start + offset)[...] = array


def read_arrays(layout: Layout, memory: Any, start: int = 0) -> list[Array]:
    return [np.ndarray(shape, read_dtype(dtype), memory, start + at) for shape, dtype, at in layout]


def _has_anonymous_files() -> bool:
    return sys.platform == "linux"


class Ring:
    """The sender's side. Slots cost memory only once they have been used."""

    def __init__(self, message_bytes: int, window: int) -> None:
        # A power of two, so that messages which keep growing need few new rings.
        self.slot_bytes = max(1 << (message_bytes - 1).bit_length(), mmap.PAGESIZE)
        self._slots = min(window, max(_BUDGET // self.slot_bytes, 2)) + LENDABLE + 1
        self.free = list(reversed(range(self._slots)))
        """A stack, so that the slot used next is one that the cache still holds."""
        self._is_named = not _has_anonymous_files()
        if self._is_named:
            self._descriptor, self.path = tempfile.mkstemp(prefix="ranvier-")
        else:
            # It has no name to leak, and does not count against the size of /dev/shm.
            self._descriptor = os.memfd_create("ranvier")
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        os.ftruncate(self._descriptor, self._slots * self.slot_bytes)
        self.memory = mmap.mmap(self._descriptor, self._slots * self.slot_bytes)

    def close(self) -> None:
        """The receiver's arrays stay valid: it has a mapping of its own."""
        self.memory.close()
        os.close(self._descriptor)
        if self._is_named:
            with contextlib.suppress(PermissionError):  # Windows, while the receiver maps it
                os.unlink(self.path)


def map_ring(path: str) -> ReadOnlyMemory:
    with open(path, "rb") as file:
        return ReadOnlyMemory(file.fileno(), 0, access=mmap.ACCESS_READ)
