"""Writing files so that none of the user's is lost, and a crash leaves no half of one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import InputError


def require_unused(*paths: Path) -> None:
    """Raise InputError if writing one of these would replace something."""
    for path in filter(os.path.lexists, paths):
        raise InputError(f"{path} is there already, and is not replaced; choose another place")


def draft_of(path: Path) -> Path:
    """Where `atomic_write` keeps the new content until it is whole."""
    return path.with_name(f".{path.name}.part")


@contextlib.contextmanager
def atomic_write(path: Path, *, sync: bool = True, reserved: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` if the block ends well. Raises OSError.

    With `sync`, the content is on the disk before it takes the name, so that a loss of power
    also leaves one version whole. With `reserved`, the caller has filled `draft_of(path)` in case
    the disk fills: the content goes over those bytes, and a failure leaves them for another try.
    """
    draft = draft_of(path)
    try:
        with draft.open("r+b" if reserved and draft.exists() else "wb") as file:
            yield file
            if reserved:
                file.truncate()
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        if not reserved:
            with contextlib.suppress(OSError):  # a read-only disk refuses even this
                draft.unlink()
        raise


def write_all(file: BinaryIO, *chunks: bytes | bytearray | memoryview) -> None:
    """Write to an unbuffered file, which may take only a part of a chunk at a time."""
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            rest = rest[file.write(rest) :]
