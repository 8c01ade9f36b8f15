"""Notices as lines of JSON, written as they are raised, so that a killed run has them too."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from ..base.notices import Notice
from .files import Files


class NoticeFile:
    """The notices of one life of a node, or of the run, in a recording."""

    def __init__(self, files: Files, owner: str) -> None:
        self._files, self._name, self._size = files, f"logs/{owner}.notices", 0

    def write(self, raised: Notice) -> None:
        """Raises OSError."""
        line = json.dumps({"node": raised.node, "text": raised.text}).encode() + b"\n"
        self._files.write(self._name, self._size, line)
        self._size += len(line)

    def close(self) -> None:
        self._files.close(self._name, self._size)


def read_notices(folder: Path) -> Iterator[Notice]:
    for path in sorted(folder.glob("logs/*.notices")):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # the run ended in mid-line
                stored = json.loads(line)
                yield Notice(stored["text"], stored["node"])
