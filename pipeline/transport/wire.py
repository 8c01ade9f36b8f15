"""Short messages over a local stream socket, without ever blocking."""

import contextlib
import hmac
import secrets
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import msgspec

from ..runtime.reactor import Reactor

_LENGTH = struct.Struct("<I")
_CHUNK = 1 << 16
_HELLO = struct.Struct("<32sII")
_HELLO_TIMEOUT = 5.0


class Address(NamedTuple):
    """Where a process listens, and the key that a caller must show."""

    location: str | tuple[str, int]
    key: bytes


def _new_socket(location: str | tuple[str, int]) -> socket.socket:
    if isinstance(location, str):
        return socket.socket(socket.AF_UNIX)
    sock = socket.socket()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _private_location() -> str | tuple[str, int]:
    # An abstract socket has no file that a crash could leave behind.
    return f"\0ranvier-{secrets.token_hex(8)}" if sys.platform == "linux" else ("127.0.0.1", 0)


class Listener:
    def __init__(self) -> None:
        location = _private_location()
        self._socket = _new_socket(location)
        self._socket.bind(location)
        self._socket.listen(socket.SOMAXCONN)
        bound = location if isinstance(location, str) else self._socket.getsockname()
        self.address = Address(bound, secrets.token_bytes(32))

    def accept(self, timeout: float | None) -> tuple[int, int, socket.socket]:
        """The next caller that holds the key: the edge that it calls for, and its process."""
        self._socket.settimeout(timeout)
        while True:
            sock, _ = self._socket.accept()
            sock.settimeout(_HELLO_TIMEOUT)
            try:
                key, number, process = _HELLO.unpack(sock.recv(_HELLO.size))
            except (OSError, struct.error):
                key = b""
            if hmac.compare_digest(key, self.address.key):
                return number, process, sock
            sock.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # on Linux, only this ends a wait in accept()
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


def dial(address: Address, number: int = 0, process: int = 0) -> socket.socket:
    sock = _new_socket(address.location)
    try:
        sock.connect(address.location)
        sock.sendall(_HELLO.pack(address.key, number, process))
    except OSError:
        sock.close()
        raise
    return sock


class Line(Protocol):
    """A connection to another process, on this host or on another."""

    closed: bool
    is_remote: bool
    expects_more: bool
    unsent: bytearray

    def send(self, *message: object) -> None: ...
    def serve(self) -> None: ...
    def close(self) -> None: ...


Opener = Callable[[Callable[[list[Any]], None], Callable[[], None]], Line]
"""Makes a line, given what to call for each message and what to call if the peer goes away."""


class Wire:
    """Calls `on_message` for each message that arrives, and `on_lost` if the peer goes away."""

    is_remote = False

    def __init__(
        self,
        sock: socket.socket,
        reactor: Reactor,
        on_message: Callable[[list[Any]], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.closed = False
        self.unsent = bytearray()
        self.expects_more = False
        """Set while the next message is so near that a read is quicker than a wait."""
        self._socket = sock
        self._reactor = reactor
        self._on_message = on_message
        self._on_lost = on_lost
        self._unread = bytearray()
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder().decode
        self._awaits_room = False
        sock.setblocking(False)
        reactor.watch(sock, self.serve)

    def send(self, *message: object) -> None:
        if not self.closed:
            body = self._encode(message)
            self.unsent += _LENGTH.pack(len(body)) + body
            self._write()

    def serve(self) -> None:
        """Move whatever can move, in both directions."""
        if self.unsent:
            self._write()
        while not self.closed:
            try:
                chunk = self._socket.recv(_CHUNK)
            except BlockingIOError:
                return
            except ConnectionError:
                chunk = b""
            if not chunk:
                self.close()
                self._on_lost()
                return
            self._unread += chunk
            self._dispatch()
            if len(chunk) < _CHUNK and not self.expects_more:
                return

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.unsent.clear()
            self._reactor.forget(self._socket)
            self._socket.close()

    def _dispatch(self) -> None:
        unread = self._unread
        while len(unread) >= _LENGTH.size and not self.closed:
            end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                return
            message = self._decode(unread[_LENGTH.size : end])
            del unread[:end]
            self._on_message(message)

    def _write(self) -> None:
        try:
            del self.unsent[: self._socket.send(self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # the next read finds the peer gone, after its last words
            self.unsent.clear()
        if self._awaits_room != bool(self.unsent):
            self._awaits_room = bool(self.unsent)
            self._reactor.watch(self._socket, self.serve, write=self._awaits_room)
