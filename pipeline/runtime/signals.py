"""SIGTERM, a closed terminal, Ctrl-Z and Ctrl-\\: outputs go safe before the signal has its way.

Python runs a handler only when the main thread is between two bytecodes. So a thread of ours
learns of each signal from the wake-up descriptor, and the handlers do only what must be done there.
"""

import contextlib
import os
import select
import signal
import socket
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any, Protocol


def _numbers(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


_ENDING = _numbers("SIGTERM", "SIGHUP", "SIGBREAK")
_SUSPEND, _CONTINUE, _QUIT = _numbers("SIGTSTP"), _numbers("SIGCONT"), _numbers("SIGQUIT")
HANDLED = _ENDING | _SUSPEND | _CONTINUE | _QUIT
_SUSPENDED = "suspended"
_SAFE_TIMEOUT = 4.0


class Terminated(KeyboardInterrupt):
    """SIGTERM or a closed terminal, which end a run as Ctrl-C does."""


class Subscriber(Protocol):
    """Whatever has outputs that a signal must make safe. It is called on the signal thread."""

    def hold(self, reason: str) -> None:
        """Return once its outputs are safe."""

    def release(self, reason: str) -> None: ...

    def end(self, signal_name: str) -> None:
        """Begin to stop, as for Ctrl-C."""


class _Handlers:
    """This process's handlers, which are installed while anything is subscribed."""

    def __init__(self) -> None:
        self.subscribers: list[Subscriber | None] = []
        self.ending: str | None = None
        self.interrupts = True
        """Whether an ending signal raises KeyboardInterrupt. A worker has no caller to tell."""
        self._has_interrupted = False
        self._is_safe = threading.Event()
        self._earlier: dict[int, Any] = {}
        self._sockets: tuple[socket.socket, socket.socket] | None = None

    def install(self) -> None:
        if None not in self.subscribers:  # only a command remembers a signal from run to run
            self.ending, self._has_interrupted = None, False
            self._is_safe.clear()
        if threading.current_thread() is not threading.main_thread():
            return
        if self._sockets is None:
            self._sockets = socket.socketpair()
            self._sockets[1].setblocking(False)
            threading.Thread(target=self._serve, name="ranvier-signals", daemon=True).start()
        self._take_wakeups()
        for number in HANDLED:
            earlier = signal.getsignal(number)
            # An ignored signal, as under nohup, stays ignored.
            if earlier not in (self._on_signal, signal.SIG_IGN, None):
                # Ray's handler would kill the workers before they have ended.
                is_rays = getattr(earlier, "__module__", "").startswith("ray.")
                self._earlier[number] = signal.SIG_DFL if is_rays else earlier
                signal.signal(number, self._on_signal)

    @property
    def is_installed(self) -> bool:
        return bool(self._earlier)

    def uninstall(self) -> None:
        if self._sockets and threading.current_thread() is threading.main_thread():
            if self._take_wakeups():
                signal.set_wakeup_fd(-1)
            while self._earlier:
                number, earlier = self._earlier.popitem()
                if signal.getsignal(number) == self._on_signal:
                    signal.signal(number, earlier)

    def forget_in_child(self) -> None:
        """A forked child's signals are not ours, and must not reach our descriptor."""
        self.subscribers = []
        self.uninstall()
        for sock in self._sockets or ():
            sock.close()
        self._sockets = None

    def _take_wakeups(self) -> bool:
        """True if they were ours already. An event loop that has them keeps them."""
        assert self._sockets
        ours = self._sockets[1].fileno()
        theirs = signal.set_wakeup_fd(ours, warn_on_full_buffer=False)
        if theirs not in (ours, -1):
            signal.set_wakeup_fd(theirs)
        return theirs == ours

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        assert self._sockets
        earlier = self._earlier[number]
        if not self.subscribers:  # the last left on another thread, which could not uninstall
            self.uninstall()
            signal.raise_signal(number)
            return
        if not self._take_wakeups():
            self._sockets[1].send(bytes([number]))
        if number in _ENDING | _QUIT:
            # A closed terminal sends two, and the second must not cut the writers short.
            is_first, self._has_interrupted = not self._has_interrupted, True
            self._is_safe.wait(_SAFE_TIMEOUT)
            if number in _QUIT and not callable(earlier):
                signal.signal(number, earlier)
                signal.raise_signal(number)
            elif is_first and self.interrupts and not callable(earlier):
                raise Terminated(signal.Signals(number).name)
        if callable(earlier) and number not in _SUSPEND:
            earlier(number, frame)

    def _serve(self) -> None:
        assert self._sockets
        sock, waiting = self._sockets[0], bytearray()
        while True:
            if not waiting:
                waiting += sock.recv(256)
            number = waiting.pop(0)
            subscribers = [*filter(None, self.subscribers)]
            if not self.subscribers or number not in self._earlier:
                continue
            if number in _ENDING | _QUIT:
                name = signal.Signals(number).name
                self.ending = self.ending or name
                for subscriber in subscribers:
                    subscriber.hold(name)
                    subscriber.end(name)
                self._is_safe.set()
            elif number in _SUSPEND:
                for subscriber in subscribers:
                    subscriber.hold(_SUSPENDED)
                while select.select([sock], [], [], 0)[0]:
                    waiting += sock.recv(256)
                waiting[:] = [each for each in waiting if each not in _SUSPEND]
                if not (_CONTINUE | _ENDING) & {*waiting}:
                    # To this thread, which then does not run on before the process has stopped.
                    signal.raise_signal(signal.SIGSTOP)
                for subscriber in subscribers:
                    subscriber.release(_SUSPENDED)


_handlers = _Handlers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_handlers.forget_in_child)


def subscribe(subscriber: Subscriber | None) -> bool:
    """False if no handler is installed, which only the main thread can do."""
    _handlers.install()
    _handlers.subscribers.append(subscriber)
    return _handlers.is_installed


def unsubscribe(subscriber: Subscriber | None) -> None:
    with contextlib.suppress(ValueError):
        _handlers.subscribers.remove(subscriber)
    if not _handlers.subscribers:
        _handlers.uninstall()


def subscribe_worker(subscriber: Subscriber) -> None:
    """For a process that only hosts nodes. Call it on the main thread."""
    _handlers.interrupts = False
    subscribe(subscriber)


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Within it, the first SIGTERM or SIGHUP raises KeyboardInterrupt, also between two runs."""
    subscribe(None)
    try:
        yield
    finally:
        unsubscribe(None)


def ending_signal() -> str | None:
    """The name of the signal that asked for the end, here or in a worker, if one has."""
    return _handlers.ending


def note_ending(signal_name: str) -> None:
    _handlers.ending = _handlers.ending or signal_name


def set_blocked(is_blocked: bool) -> None:
    """For the calling thread, and the threads and processes that it starts from now on."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if is_blocked else signal.SIG_UNBLOCK, HANDLED)
