"""The receiving end of an edge from another process, for as long as that process lives."""

import weakref
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

from ..base.stamp import CLOCK, LauncherClock, Stamp
from ..codec.parcel import ReadOnlyMemory, rebuild
from ..codec.type_names import find_class
from ..runtime.inbox import Inbox, Sealed
from ..stats.metrics import EdgeStats
from .protocol import Ack, Counts, End, Filled, Header, Mark, NewClass, NewRing, Packet
from .ring import LENDABLE, map_ring, read_arrays
from .wire import Opener


class _MappedRing(NamedTuple):
    """The sender's ring, as this process has mapped it."""

    number: int
    memory: ReadOnlyMemory
    slot_bytes: int


class Receiver:
    """Puts what comes over a wire into an inbox, and acknowledges what leaves that."""

    def __init__(self, inbox: Inbox, open_wire: Opener, on_break: Callable[[], None]) -> None:
        self.inbox = inbox
        self.witnessed = EdgeStats()
        """The sender's counts, as it last told them."""
        self.classes: dict[int, type] = {}
        self.returned: deque[tuple[int, int]] = deque()
        """Slots to give back, as (ring, slot). Any thread may let go of an array."""
        self.lent: dict[int, tuple[weakref.ref[Any], int, int]] = {}
        self._on_break = on_break
        self._wire: Any = open_wire(self._on_message, on_break)
        self._ring: _MappedRing | None = None
        self._received_before = inbox.received
        self._acknowledged = 0
        self._told: tuple[int, dict[str, int], bool] | None = None
        self._was_down: bool | None = None
        self._filling: tuple[Stamp, Sealed]

    def sync(self) -> bool:
        inbox = self.inbox
        taken = inbox.received - self._received_before - len(inbox.queue)
        if taken > self._acknowledged or self.returned or inbox.is_down is not self._was_down:
            self._acknowledged, self._was_down = max(taken, self._acknowledged), inbox.is_down
            returned = [self.returned.popleft() for _ in range(len(self.returned))]
            status = inbox.counts.sent, dict(inbox.counts.reasons), inbox.is_down
            news, self._told = None if status == self._told else status, status
            self._wire.send(Ack(self._acknowledged, inbox.counts.delivered, returned, news))
        return inbox.sender_ended

    def disconnect(self) -> None:
        """Take in the sender's last words."""
        self._wire.serve()
        self.close()

    def close(self) -> None:
        self._wire.close()
        self._ring = None

    def on_let_go(self, reference: weakref.ref[Any]) -> None:
        self.returned.append(self.lent[id(reference)][1:])
        del self.lent[id(reference)]

    def _on_message(self, packet: Packet) -> None:
        if isinstance(packet, Header):
            stamp, layout, place = packet.stamp, packet.layout, packet.place
            self.witnessed.sent = packet.sent
            if self._wire.is_remote:
                stamp[2:4] = stamp[2] - LauncherClock.offset, CLOCK
            if place is None:
                place = self._wire.read_block()
            arrival = _Arrival(self, self._ring, packet.serial, packet.tree, layout, place)
            if not packet.is_filling:
                self.inbox.put(tuple.__new__(Stamp, stamp), arrival)
            else:
                self._filling = tuple.__new__(Stamp, stamp), arrival
                self._wire.expects_more = True
                # A lone image is only wrapped, not read, so that can be done while it is copied.
                is_image = len(layout) == 1 and len(layout[0][0]) > 1
                if is_image and len(self.lent) < LENDABLE and not self.inbox.queue:
                    self._filling = self._filling[0], _Opened(packet.serial, arrival.unpack())
        elif isinstance(packet, Filled):
            self.inbox.put(*self._filling)
            del self._filling
            self._wire.expects_more = False
        elif isinstance(packet, Mark):
            self.inbox.mark(Stamp._make(packet.stamp))
        elif isinstance(packet, Counts):
            self.witnessed.sent, self.witnessed.reasons = packet.sent, Counter(packet.reasons)
        elif isinstance(packet, End):
            self.inbox.sender_ended = True
        elif isinstance(packet, NewClass):
            # Only a process of this run, on this host, holds the key to a local socket.
            load: Any = find_class if self._wire.is_remote else cloudpickle.loads
            self.classes[packet.number] = load(packet.description)
        elif isinstance(packet, NewRing) and not self._wire.is_remote:
            try:
                self._ring = _MappedRing(packet.number, map_ring(packet.path), packet.slot_bytes)
            except (FileNotFoundError, ProcessLookupError):  # the sender has died since
                self._wire.close()
                self._on_break()


@dataclass(slots=True)
class _Opened:
    """A message that was built while its image was still being copied."""

    serial: int
    value: Any

    def unpack(self) -> Any:
        value, self.value = self.value, None
        return value

    def discard(self) -> None:
        self.value = None  # which gives its slot back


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
