"""The receiving end of an edge from another process."""

import socket
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

from ..metrics import EdgeStats
from ..payload import ReadOnlyMemory, rebuild
from ..runtime.inbox import Inbox
from ..runtime.reactor import Reactor
from ..stamp import Stamp
from .ring import LENDABLE, map_ring, read_arrays
from .sender import CLASS, FILLED, MARK, MESSAGE, RING
from .wire import Wire


class _MappedRing(NamedTuple):
    number: int
    memory: ReadOnlyMemory
    slot_bytes: int


class Receiver:
    def __init__(self, inbox: Inbox, sock: socket.socket, reactor: Reactor) -> None:
        self.inbox = inbox
        self.dropped_by_sender = 0
        self.classes: dict[int, type] = {}
        self.returned: deque[tuple[int, int]] = deque()
        """Slots to give back, as (ring, slot). Any thread may let go of an array."""
        self.lent: dict[int, tuple[weakref.ref[Any], int, int]] = {}
        self._wire = Wire(sock, reactor, self._on_message, self._on_lost)
        self._ring: _MappedRing | None = None
        self._acknowledged = 0
        self._filling: tuple[Stamp, _Arrival]

    @property
    def witnessed(self) -> EdgeStats:
        return EdgeStats(sent=self.inbox.received + self.dropped_by_sender)

    def sync(self) -> bool:
        inbox = self.inbox
        taken = inbox.received - len(inbox.queue)
        if (taken != self._acknowledged or self.returned) and not inbox.sender_ended:
            self._acknowledged = taken
            returned = [self.returned.popleft() for _ in range(len(self.returned))]
            self._wire.send(taken, inbox.counts.delivered, returned)
        return inbox.sender_ended

    def close(self) -> None:
        self._wire.close()
        self._ring = None

    def on_let_go(self, reference: weakref.ref[Any]) -> None:
        self.returned.append(self.lent[id(reference)][1:])
        del self.lent[id(reference)]

    def _on_message(self, message: list[Any]) -> None:
        kind = message[0]
        if kind == MESSAGE:
            _, stamp, serial, self.dropped_by_sender, tree, layout, place = message
            arrival = _Arrival(self, self._ring, serial, tree, layout, place)
            if isinstance(place, bytes):
                self.inbox.put(tuple.__new__(Stamp, stamp), arrival)
            else:
                self._filling = tuple.__new__(Stamp, stamp), arrival
                self._wire.expects_more = True
        elif kind == FILLED:
            self.inbox.put(*self._filling)
            del self._filling
            self._wire.expects_more = False
        elif kind == MARK:
            self.inbox.mark(Stamp._make(message[1]))
        elif kind == RING:
            try:
                self._ring = _MappedRing(message[1], map_ring(message[2]), message[3])
            except (FileNotFoundError, ProcessLookupError):  # the sender has died since
                self._wire.close()
                self._on_lost()
        elif kind == CLASS:
            # Only a process of this run, on this host, holds the key to this socket.
            self.classes[message[1]] = cloudpickle.loads(message[2])
        else:
            self.inbox.sender_ended = True

    def _on_lost(self) -> None:
        self.inbox.sender_ended = True


@dataclass(slots=True)
class _Arrival:
    """A message whose arrays are still in its slot or, if they are small, came with it."""

    receiver: Receiver
    ring: _MappedRing | None
    serial: int
    tree: Any
    layout: list[Any]
    place: int | bytes

    def unpack(self) -> Any:
        receiver, ring, place = self.receiver, self.ring, self.place
        if isinstance(place, bytes):
            return rebuild(self.tree, read_arrays(self.layout, place), receiver.classes)
        assert ring is not None
        start = place * ring.slot_bytes
        # Every view of the message has `owner` as its base, so it dies with the last of them.
        if len(self.layout) == 1:
            [owner] = arrays = read_arrays(self.layout, ring.memory, start)
        else:
            owner = np.ndarray(ring.slot_bytes, np.uint8, ring.memory, start)
            arrays = read_arrays(self.layout, owner)
        if len(receiver.lent) < LENDABLE:
            reference = weakref.ref(owner, receiver.on_let_go)
            receiver.lent[id(reference)] = reference, ring.number, place
        else:
            arrays = [np.ndarray(a.shape, a.dtype, a.tobytes()) for a in arrays]
            self.discard()
        return rebuild(self.tree, arrays, receiver.classes)

    def discard(self) -> None:
        if self.ring is not None and isinstance(self.place, int):
            self.receiver.returned.append((self.ring.number, self.place))
