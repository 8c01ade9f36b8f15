"""SIGTERM, a closed terminal and Ctrl-Z."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def handled() -> Iterator[None]:
    yield


def ending_signal() -> str | None:
    return None
