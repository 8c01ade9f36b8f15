"""What an edge does when its receiver falls behind."""

from dataclasses import dataclass

from ..base.errors import GraphError


def _check_size(size: object) -> None:
    if not isinstance(size, int) or isinstance(size, bool) or size < 1:
        raise GraphError(f"an edge's size must be a whole number of at least 1, not {size!r}")


@dataclass(frozen=True)
class Queue:
    """Lossless: the sender does not run while `size` messages wait.

    A live source cannot wait, so its message is dropped as an `overrun`. Feedback cannot wait
    either, so there a full queue is an error.
    """

    size: int = 8

    def __post_init__(self) -> None:
        _check_size(self.size)


@dataclass(frozen=True)
class Latest:
    """Lossy: keeps the newest `size` messages and never slows the sender.

    A message acquired more than `max_age` seconds before its turn comes is dropped as `stale`.
    """

    size: int = 1
    max_age: float | None = None

    def __post_init__(self) -> None:
        _check_size(self.size)
        if self.max_age is not None and not self.max_age > 0:
            raise GraphError(f"max_age must be a positive number of seconds, not {self.max_age!r}")


Policy = Queue | Latest
