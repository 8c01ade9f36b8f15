"""Where a journal's bytes go: into a folder, or to the launching host, which has the folder."""

import contextlib
import errno
import io
import threading
from pathlib import Path
from typing import Any, Protocol

from ..base.files import atomic_write, write_all

Write = tuple[str, int, bytes]
_UNSHIPPED_LIMIT = 64 << 20


class Files(Protocol):
    """A place to which a recording's files can be written."""

    def write(self, name: str, offset: int, *chunks: Any) -> None:
        """Offset 0 makes the file, which appears whole or not at all. Raises OSError."""

    def prepare(self, name: str, offset: int, size: int) -> None:
        """Make a coming write quicker."""

    def close(self, name: str, size: int) -> None: ...


class Folder:
    """A recording's folder. Writes are unbuffered, so they outlive the process."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open: dict[str, io.FileIO] = {}

    def __str__(self) -> str:
        return str(self.path)

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.path,)

    def write(self, name: str, offset: int, *chunks: Any) -> None:
        if not offset:
            if (path := self.path / name).exists():
                raise FileExistsError(errno.EEXIST, f"{path.name} is there already")
            with atomic_write(path, sync=False) as file:  # the launching process syncs it
                write_all(file, *chunks)
            return
        if name not in self._open:
            self._open[name] = io.FileIO(self.path / name, "r+")
        self._open[name].seek(offset)
        write_all(self._open[name], *chunks)

    def prepare(self, name: str, offset: int, size: int) -> None:
        # Finding fresh pages for the system's cache takes longer than filling them.
        with contextlib.suppress(OSError):  # the write itself will meet it
            self.write(name, offset, bytes(size))

    def close(self, name: str, size: int) -> None:
        """Also cuts off what lies beyond `size`: room that was prepared, or a write that failed."""
        if file := self._open.pop(name, None):
            with file, contextlib.suppress(OSError):  # readers ignore it anyway
                file.truncate(size)

    def close_all(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class Shipment:
    """Holds writes until the launching process fetches them."""

    def __init__(self) -> None:
        self._writes: list[Write] = []
        self._bytes = 0
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return "the launching host"

    def __reduce__(self) -> tuple[Any, ...]:
        return Shipment, ()

    def write(self, name: str, offset: int, *chunks: Any) -> None:
        data = b"".join(chunks)
        with self._lock:
            if self._bytes > _UNSHIPPED_LIMIT:
                raise OSError(errno.ENOBUFS, "the network does not keep up with this node's data")
            self._writes.append((name, offset, data))
            self._bytes += len(data)

    def prepare(self, name: str, offset: int, size: int) -> None:
        """Nobody waits for these writes."""

    def close(self, name: str, size: int) -> None:
        """The launching process closes the files."""

    def take(self) -> list[Write]:
        with self._lock:
            writes, self._writes, self._bytes = self._writes, [], 0
        return writes
