"""Keeping Ctrl-C, SIGTERM and SIGHUP from breaking off work that must be done whole."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_ENDING = "SIGINT", "SIGTERM", "SIGHUP"
_BURST = 0.1


@contextlib.contextmanager
def deferred() -> Iterator[list[str]]:
    """Within it they raise nothing. It gives a list, which gets the name of each that comes."""
    names: list[str] = []
    with _handling(lambda number, _: names.append(signal.Signals(number).name), *_ENDING):
        yield names


def one_per_burst() -> contextlib.AbstractContextManager[None]:
    """A held key, or a wrapper that passes Ctrl-C on, must not break off the answer to it."""
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        if time.monotonic() - last > _BURST:
            last = time.monotonic()
            raise KeyboardInterrupt

    return _handling(interrupt, "SIGINT")


@contextlib.contextmanager
def _handling(handler: Callable[[int, Any], object], *names: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
                # An ignored signal, as under nohup, stays ignored.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
