"""Wires between hosts: ZeroMQ with CURVE, open only to those who hold the run's key."""

import functools
import hmac
import threading
from typing import Any, NamedTuple

import zmq
from zmq.utils import z85

from .protocol import Packet, decode, encode
from .wire import Wire

Socket = zmq.Socket[bytes]
_HEARTBEAT = 0.5
EDGE_SILENCE = 20.0
"""Seconds without a sign of life after which an edge is broken. A large frame must fit in it."""
_EVENTS, _READABLE, _WRITABLE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.POLLOUT)
_NO_WAIT, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class Keys(NamedTuple):
    """The CURVE key pair of one run, which both ends of each of its wires use."""

    public: bytes
    secret: bytes


def new_keys() -> Keys:
    return Keys(*zmq.curve_keypair())


_making = threading.Lock()


def _context() -> zmq.Context[Socket]:
    with _making:
        return _guarded_context()


@functools.cache
def _guarded_context() -> zmq.Context[Socket]:
    context = zmq.Context()
    authenticator = context.socket(zmq.REP)
    authenticator.bind("inproc://zeromq.zap.01")
    threading.Thread(
        target=_admit, args=[authenticator], name="ranvier-authenticator", daemon=True
    ).start()
    return context


def _admit(authenticator: Socket) -> None:
    """CURVE alone lets in anyone who knows the public key. A socket's domain names its key."""
    while True:
        version, request, domain, _, _, mechanism, *shown = authenticator.recv_multipart()
        is_ours = mechanism == b"CURVE" and hmac.compare_digest(z85.encode(shown[0]), domain)
        authenticator.send_multipart(
            [version, request, b"200" if is_ours else b"400", b"", b"", b""]
        )


def _new_socket(keys: Keys, silence: float, ip: str) -> Socket:
    sock = _context().socket(zmq.DEALER)
    sock.curve_publickey, sock.curve_secretkey = keys
    sock.ipv6 = ":" in ip
    sock.linger = 0
    sock.sndhwm = sock.rcvhwm = 0  # an edge's own window bounds what is on its way
    # With these, a socket can be written to exactly as long as its one connection lasts.
    sock.immediate, sock.reconnect_ivl = True, -1
    sock.heartbeat_ivl, sock.heartbeat_timeout = int(1e3 * _HEARTBEAT), int(1e3 * silence)
    return sock


def _url(ip: str) -> str:
    return f"tcp://[{ip}]" if ":" in ip else f"tcp://{ip}"


class RemoteAddress(NamedTuple):
    """Where a process listens for one caller from another host."""

    ip: str
    port: int


def listen(keys: Keys, ip: str, silence: float = EDGE_SILENCE) -> tuple[Socket, RemoteAddress]:
    """A socket for one caller. Pass it to `await_caller`."""
    sock = _new_socket(keys, silence, ip)
    sock.curve_server, sock.zap_domain = True, keys.public
    sock.bind(f"{_url(ip)}:*")
    port = sock.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
    return sock, RemoteAddress(ip, int(port))


def await_caller(sock: Socket, timeout: float) -> None:
    """Raises TimeoutError, and has then closed the socket."""
    if not sock.poll(int(1e3 * timeout)):
        sock.close()
        raise TimeoutError("nobody called")
    sock.recv()


def call(
    keys: Keys, address: RemoteAddress, timeout: float, silence: float = EDGE_SILENCE
) -> Socket:
    """Raises TimeoutError."""
    sock = _new_socket(keys, silence, address.ip)
    sock.curve_serverkey = keys.public
    sock.connect(f"{_url(address.ip)}:{address.port}")
    if not (sock.poll(int(1e3 * timeout), zmq.POLLOUT) and send_or_fail(sock, b"hello")):
        sock.close()
        raise TimeoutError(
            f"{address.ip} does not answer on port {address.port}; is it behind a firewall?"
        )
    return sock


def send_or_fail(sock: Socket, data: bytes) -> bool:
    """False if the connection is gone."""
    try:
        sock.send(data, _NO_WAIT)
    except zmq.Again:
        return False
    return True


def is_connected(sock: Socket) -> bool:
    return bool(sock.get(_EVENTS))


class RemoteWire(Wire):
    """A wire to another host. A packet may bring a block of bytes with it."""

    is_remote = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._reactor.overdue.append(self.serve)

    def send(self, packet: Packet, block: Any = None) -> None:
        if self.closed:
            return
        try:
            if block is None:
                self._socket.send(encode(packet), _NO_WAIT)
            else:
                self._socket.send(encode(packet), _MORE)
                self._socket.send(block, _NO_WAIT)
        except zmq.Again:  # the peer is gone, which `serve` finds after its last words
            pass
        # ZeroMQ's descriptor signals a change only once, and a send may have swallowed that.
        if self._socket.get(_EVENTS) != _WRITABLE and self.serve not in self._reactor.overdue:
            self._reactor.overdue.append(self.serve)

    def serve(self) -> None:
        while not self.closed:
            events = self._socket.get(_EVENTS)
            if events & _READABLE:
                self._on_message(decode(self._socket.recv()))
            elif events:
                return
            else:
                self.close()
                self._on_lost()

    def read_block(self) -> bytes:
        block: bytes = self._socket.recv()
        return block
