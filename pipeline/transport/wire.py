"""Short messages over a local stream socket, without ever blocking."""

import contextlib
import hmac
import secrets
import socket
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..runtime.reactor import UNFINISHED, Reactor
from .protocol import Packet, decode, encode

_LENGTH = struct.Struct("<I")
_PREFIX = _LENGTH.size
_KNOCK = _LENGTH.pack(0)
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


class LocalListener:
    """A socket on which the processes of this host call, each with the key in `address`."""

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


@dataclass(eq=False)
class Wire(ABC):
    """A connection to another process, on this host or on another.

    It calls `_on_message` for each packet, and `_on_lost` if the peer goes away.
    """

    _socket: Any
    _reactor: Reactor
    _on_message: Callable[[Any], None]
    _on_lost: Callable[[], None]
    is_remote = False

    def __post_init__(self) -> None:
        self.closed = False
        self.unsent = bytearray()
        self.expects_more = False
        """Set while the last message only announces the next."""
        self._descriptor: int = self._socket.fileno()
        self._reactor.watch(self._descriptor, self.serve)

    @abstractmethod
    def send(self, packet: Packet) -> None: ...

    @abstractmethod
    def serve(self) -> object:
        """Move whatever can move, in both directions."""

    def knock(self) -> None:  # noqa: B027
        """Wake the peer with an empty message, where that saves time."""

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.unsent.clear()
            self._reactor.forget(self._descriptor)
            self._socket.close()


Opener = Callable[[Callable[[Any], None], Callable[[], None]], Wire]
"""Makes a wire, given what to call for each message and what to call if the peer goes away."""


class LocalWire(Wire):
    """A wire on one host, over a stream socket."""

    def __post_init__(self) -> None:
        self._unread = bytearray()
        self._awaits_room = False
        self._socket.setblocking(False)
        super().__post_init__()

    def send(self, packet: Packet) -> None:
        if not self.closed:
            body = encode(packet)
            self._write(_LENGTH.pack(len(body)) + body)

    def knock(self) -> None:
        if not (self.closed or self.unsent):
            self._write(_KNOCK)

    def serve(self) -> object:
        has_news = bool(self.unsent)
        if has_news:
            self._write()
        while not self.closed:
            try:
                chunk = self._socket.recv(_CHUNK)
            except BlockingIOError:
                break
            except ConnectionError:
                chunk = b""
            if not chunk:
                self.close()
                self._on_lost()
                return None
            has_news |= self._dispatch(chunk)
            if len(chunk) < _CHUNK and has_news:
                break
        return None if has_news else UNFINISHED

    def _dispatch(self, chunk: bytes) -> bool:
        """Whether anything came but a knock, or a message that only announces another."""
        data: bytes | bytearray = chunk
        if self._unread:
            self._unread += chunk
            data = self._unread
        start, size, has_news = 0, len(data), False
        while size - start >= _PREFIX and not self.closed:
            body = start + _PREFIX
            end = body + _LENGTH.unpack_from(data, start)[0]
            if end > size:
                break
            start = end
            if end > body:
                self._on_message(decode(data[body:end]))
                has_news |= not self.expects_more
        if self._unread:
            del self._unread[:start]
        elif start < size:
            self._unread += chunk[start:]
        return has_news

    def _write(self, data: bytes = b"") -> None:
        try:
            if self.unsent:
                self.unsent += data
                del self.unsent[: self._socket.send(self.unsent)]
            elif (sent := self._socket.send(data)) == len(data):
                return
            else:
                self.unsent += data[sent:]
        except BlockingIOError:
            self.unsent += b"" if self.unsent else data
        except ConnectionError:  # the next read finds the peer gone, after its last words
            self.unsent.clear()
        if self._awaits_room != bool(self.unsent):
            self._awaits_room = bool(self.unsent)
            self._reactor.watch(self._descriptor, self.serve, write=self._awaits_room)
