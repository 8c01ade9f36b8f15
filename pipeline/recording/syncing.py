"""Bringing a recording onto the disk as it grows.

A sync covers what any process has written to a file, so the launching process does it for all, and
no frame waits for it.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

PERIOD = 1.0


class Syncer:
    """Syncs the files that `find` lists, in that order, and the folders that name them."""

    def __init__(self, find: Callable[[], Iterable[Path]], fail: Callable[[OSError], None]) -> None:
        self._find, self._fail = find, fail
        self._synced: dict[Path, tuple[int, int]] = {}
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="ranvier-sync", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()

    def sync(self, is_last: bool = False) -> None:
        """Raises OSError."""
        folders: set[Path] = set()
        for path in self._find():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                state = status.st_size, status.st_mtime_ns
                if is_last or self._synced.get(path) != state:
                    with path.open("r+b") as file:
                        os.fsync(file.fileno())
                    if path not in self._synced:  # the first may lie in folders that are new too
                        folders.update(path.parents if not self._synced else [path.parent])
                    self._synced[path] = state
        for folder in folders:
            sync_folder(folder)

    def _repeat(self) -> None:
        try:
            while not self._is_over.wait(PERIOD):
                self.sync()
        except OSError as error:
            self._fail(error)


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Windows and some network drives cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
