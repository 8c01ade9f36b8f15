"""The errors that Ranvier raises."""

import difflib
from collections.abc import Iterable


class RanvierError(Exception):
    """Base of the errors whose message alone tells a user what to do."""


class GraphError(RanvierError, ValueError):
    """A node class or a graph is put together wrongly."""


class InputError(RanvierError, ValueError):
    """A file, parameter or frame cannot be used."""


class PayloadError(RanvierError, TypeError):
    """A value cannot travel on an edge."""


class RecordingError(RanvierError):
    """A recording cannot be written, read or replayed."""


class NodeError(RanvierError):
    """A node failed while the graph ran.

    `node` is its name and `reason` the message of what it raised. The text holds the traceback
    from the node's process, and `__cause__` the original exception where that could be carried.
    """

    def __init__(self, node: str, reason: str, traceback: str = "") -> None:
        super().__init__(node, reason, traceback)
        self.node = node
        self.reason = reason
        self.traceback = traceback

    def __str__(self) -> str:
        return f"node '{self.node}' failed: {self.reason}\n{self.traceback}".rstrip()


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest valid spelling, or else all of them."""
    known = list(choices)
    if near := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
