"""A connection between the launching process and each actor, whose end tells each of the other's.

An actor that loses it puts its actuators in the safe state and exits. Between hosts it also
carries the pings from which the actor works out the offset of its clock.
"""

import contextlib
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ...base.stamp import LauncherClock, now
from ...transport.linked_worker import CONNECT_TIMEOUT, DIAL_TIMEOUT, Network
from ...transport.wire import LocalListener, dial

ACTOR_PATIENCE, LAUNCHER_PATIENCE = 2.5, 6.0
"""Seconds of silence. The launcher waits longer, so that a cut-off actor is gone by then."""
_PING, _FIRST_PINGS, _PINGS_KEPT = 0.25, 16, 40
_TIMES = struct.Struct("<dd")
_GOODBYE = b"x"


class ActorEnd:
    """The actor's end of the link. It calls `on_loss` when the launching process is gone."""

    def __init__(self, network: Network | None, on_loss: Callable[[], None]) -> None:
        self.is_ready = threading.Event()
        self._on_loss = on_loss
        self.place: Any
        sock: Any
        if network is None:
            sock = LocalListener()
            self.place, hold = sock.address, self._hold_near
        else:
            from ...transport import remote

            sock, self.place = remote.listen(network.keys, network.ip, ACTOR_PATIENCE)
            hold = self._hold_far
        threading.Thread(
            target=self._run, args=[hold, sock], name="ranvier-launcher-link", daemon=True
        ).start()

    def _run(self, hold: Callable[[Any], None], sock: Any) -> None:
        try:
            with contextlib.suppress(OSError):  # reset, or nobody called in time
                hold(sock)
        finally:
            self._on_loss()

    def _hold_near(self, sock: Any) -> None:
        _, _, self._socket = sock.accept(CONNECT_TIMEOUT)
        sock.close()
        self._socket.settimeout(None)
        self.is_ready.set()
        self._socket.recv(1)

    def _hold_far(self, sock: Any) -> None:
        from ...transport import remote

        remote.await_caller(sock, CONNECT_TIMEOUT)
        # The quickest round trip says most: the true offset is within half of it.
        samples: deque[tuple[float, float]] = deque(maxlen=_PINGS_KEPT)
        while remote.send_or_fail(sock, _TIMES.pack(now(), 0)):
            while not sock.poll(int(1e3 * _PING)):
                if not remote.is_connected(sock):
                    return
            answer, back = sock.recv(), now()
            if answer == _GOODBYE:
                return
            sent, theirs = _TIMES.unpack(answer)
            samples.append((back - sent, theirs - (sent + back) / 2))
            LauncherClock.offset = min(samples)[1]
            if len(samples) >= _FIRST_PINGS:
                self.is_ready.set()
                time.sleep(_PING)


class LauncherEnd:
    """The launching process's end of the link to one actor."""

    def __init__(self, place: Any, network: Network | None) -> None:
        """Raises OSError."""
        self._is_far = network is not None
        self._is_dismissed = False
        self._socket: Any
        if network is None:
            self._socket = dial(place)
        else:
            from ...transport import remote

            self._socket = remote.call(network.keys, place, DIAL_TIMEOUT, LAUNCHER_PATIENCE)

    def hold(self) -> None:
        """Return when the actor is gone."""
        with self._socket, contextlib.suppress(OSError):
            if self._is_far:
                self._answer_pings()
            else:
                self._socket.recv(1)

    def dismiss(self) -> None:
        """Tell the actor to leave. Safe from any thread."""
        self._is_dismissed = True
        if not self._is_far:
            with contextlib.suppress(OSError):  # it has left already
                self._socket.shutdown(socket.SHUT_WR)

    def _answer_pings(self) -> None:
        from ...transport import remote

        while remote.is_connected(self._socket):
            if self._socket.poll(int(1e3 * _PING)):
                answer = _TIMES.pack(_TIMES.unpack(self._socket.recv())[0], now())
                remote.send_or_fail(self._socket, _GOODBYE if self._is_dismissed else answer)
