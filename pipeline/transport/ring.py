"""Equal slots of shared memory that a sender fills and a receiver lends to its node."""

import contextlib
import mmap
import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.errors import RanvierError
from ..codec.parcel import Array, Blank, ReadOnlyMemory, describe_dtype, read_dtype

ArrayLayout = Sequence[Sequence[Any]]
LENDABLE = 4
"""Slots that a receiver's node may keep. Past that, messages are copied on receipt."""
LEASABLE = 3
"""Slots that the sender's process may hold as buffers. Past that, they are ordinary memory."""
_ALIGNMENT = 64
_BUDGET = 256 << 20


def lay_out(arrays: Sequence[Array]) -> tuple[list[tuple[Any, ...]], int]:
    """Each array's shape, dtype and offset in a buffer, and that buffer's size."""
    layout, size = [], 0
    for array in arrays:
        layout.append((array.shape, describe_dtype(array.dtype), size))
        size += array.nbytes + -array.nbytes % _ALIGNMENT
    return layout, size


def write_arrays(arrays: Sequence[Array], layout: ArrayLayout, memory: Any, start: int) -> None:
    for array, (shape, _, offset) in zip(arrays, layout, strict=True):
        np.ndarray(shape, array.dtype, memory, start + offset)[...] = array


def read_arrays(layout: ArrayLayout, memory: Any, start: int = 0) -> list[Array]:
    arrays = []
    for shape, dtype, offset in layout:
        arrays.append(np.ndarray(shape, read_dtype(dtype), memory, start + offset))
    return arrays


def _has_anonymous_files() -> bool:
    return sys.platform == "linux"


def _too_little(size: int, message_bytes: int, cause: str) -> RanvierError:
    return RanvierError(
        f"an edge needs {-(-size >> 20)} MB of shared memory for messages of "
        f"{message_bytes / (1 << 20):.1f} MB, but {cause}. Make room, use a shorter Queue, or give "
        "both nodes the same process=."
    )


class Ring:
    """Shared memory, as the sender holds it. Slots cost memory only once they have been used."""

    def __init__(self, message_bytes: int, window: int) -> None:
        # A power of two, so that messages which keep growing need few new rings.
        self.slot_bytes = max(1 << (message_bytes - 1).bit_length(), mmap.PAGESIZE)
        self._slots = min(window, max(_BUDGET // self.slot_bytes, 2)) + LENDABLE + LEASABLE + 1
        self.free = list(reversed(range(self._slots)))
        """A stack, so that the slot used next is one that the cache still holds."""
        self._leased: dict[int, bool] = {}
        """The slots that buffers refer to, and whether the receiver has each as well."""
        self._let_go: deque[int] = deque()
        self._is_named = not _has_anonymous_files()
        size = self._slots * self.slot_bytes
        if self._is_named:
            # Found out now, since a write into a mapping that has no room kills the process.
            folder = tempfile.gettempdir()
            if (free := shutil.disk_usage(folder).free) < size:
                raise _too_little(size, message_bytes, f"{folder} has {free >> 20} MB free")
            self._descriptor, self.path = tempfile.mkstemp(prefix="ranvier-")
        else:
            # It has no name to leak, and does not count against the size of /dev/shm.
            self._descriptor = os.memfd_create("ranvier")
            self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        try:
            os.ftruncate(self._descriptor, size)
            self.memory = mmap.mmap(self._descriptor, size)
        except OSError as error:
            os.close(self._descriptor)
            raise _too_little(size, message_bytes, f"the system says: {error.strerror}") from None

    def lease(self, size: int) -> Blank | None:
        """A slot for the node to fill. It is free again once both ends have let go of it."""
        self._reclaim()
        if len(self._leased) == LEASABLE or not self.free:
            return None
        slot = Slot(self, self.free.pop())
        self._leased[slot.number] = False
        return Blank(np.ndarray(size, np.uint8, self.memory, slot.number * self.slot_bytes), slot)

    def send_leased(self, slot: int) -> None:
        self._leased[slot] = True

    def give_back(self, slot: int) -> None:
        """The receiver has let go of it."""
        if slot in self._leased:
            self._leased[slot] = False
        else:
            self.free.append(slot)

    def _reclaim(self) -> None:
        while self._let_go:
            slot = self._let_go.popleft()
            if not self._leased.pop(slot):
                self.free.append(slot)

    def close(self) -> None:
        """Arrays stay valid: the receiver has a mapping of its own, and a buffer keeps this one."""
        self._reclaim()
        if not self._leased:
            self.memory.close()
        os.close(self._descriptor)
        if self._is_named:
            with contextlib.suppress(PermissionError):  # Windows, while the receiver maps it
                os.unlink(self.path)


class Slot:
    """A lease, which lasts as long as this object. Any thread may be the last to let go of it."""

    def __init__(self, ring: Ring, number: int) -> None:
        self.ring = ring
        self.number = number

    def __del__(self) -> None:
        self.ring._let_go.append(self.number)


def map_ring(path: str) -> ReadOnlyMemory:
    with open(path, "rb") as file:
        return ReadOnlyMemory(file.fileno(), 0, access=mmap.ACCESS_READ)
