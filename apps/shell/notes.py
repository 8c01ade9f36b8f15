"""A command's notices: each is printed once, and kept for the summary."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from ranvier.pipeline import Notice


class Notes:
    """The notices of one command, from all its threads and runs, without repeats."""

    def __init__(self) -> None:
        self.notices: list[Notice] = []
        self.texts: list[str] = []
        self._adding = threading.RLock()

    def add(self, raised: Notice) -> None:
        """What the command has said of a file is not said again for the node that reads it."""
        with self._adding:
            if {str(raised), str(Notice(raised.text))} & {*map(str, self.notices)}:
                return
            self.notices.append(raised)
            self.texts.append(raised.text)
            sys.stderr.write(f"note: {raised}\n")


_current: list[Notes] = []


@contextlib.contextmanager
def taking_notes() -> Iterator[Notes]:
    """Takes the `Notice` warnings of every thread. An inner one shares the outer one's notes."""
    if _current:
        yield _current[0]
        return
    notes, show_other = Notes(), warnings.showwarning

    def show(message: Any, *details: Any, **named: Any) -> None:
        if isinstance(message, Notice):
            notes.add(message)
        else:
            show_other(message, *details, **named)

    with warnings.catch_warnings(action="always", category=Notice):
        warnings.showwarning = show
        _current.append(notes)
        try:
            yield notes
        finally:
            _current.clear()
