"""The sending end of an edge to another process.

At most a window of messages is unacknowledged. The rest wait here, under the edge's policy.
"""

import socket
from collections import deque
from typing import Any

from ray import cloudpickle

from ..metrics import EdgeStats
from ..payload import RECORD_CLASSES, Parcel
from ..plan import Edge
from ..policies import Latest
from ..runtime.outlet import Outlet
from ..runtime.reactor import Reactor
from ..stamp import Stamp
from .ring import Ring, lay_out, write_arrays
from .wire import Wire

MESSAGE, FILLED, MARK, RING, CLASS, END = range(6)
_SLACK = 8
"""Lets an edge that never pushes back run on while acknowledgements are on their way."""
_INLINE_BYTES = 4096


class Sender(Outlet):
    def __init__(self, edge: Edge, sock: socket.socket, reactor: Reactor) -> None:
        super().__init__(edge, leaves_process=True)
        self.witnessed = EdgeStats()
        self._wire = Wire(sock, reactor, self._on_acknowledgement, self._on_lost)
        self._window = edge.policy.size + (0 if self.pushes_back else _SLACK)
        self._transmitted = 0
        self._taken = 0
        self._backlog: deque[tuple[Stamp, Parcel]] = deque()
        self._held_marks: dict[str, Stamp] = {}
        self._ring: Ring | None = None
        self._ring_number = 0
        self._old_rings: deque[tuple[int, Ring]] = deque()
        """Each with the count of messages after which the receiver has surely mapped it."""
        self._announced: set[int] = set()
        self._ending = False
        self._ended = False

    def is_full(self) -> bool:
        return self._transmitted - self._taken + len(self._backlog) >= self.edge.policy.size

    def send(self, stamp: Stamp, parcel: Parcel, can_wait: bool = True) -> None:
        if self._transmitted - self._taken >= self._window:
            self._wire.serve()  # room may have come while the handler ran
        super().send(stamp, parcel, can_wait)

    def mark(self, stamp: Stamp) -> None:
        self._held_marks[stamp.origin] = stamp
        self._flush()

    def end(self) -> None:
        self._ending = True
        self._flush()

    def sync(self) -> bool:
        if self._held_marks:
            self._flush()
        return self._wire.closed or (self._ended and not self._wire.unsent)

    def close(self) -> None:
        self._wire.close()
        self._on_lost()

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        if self._wire.closed:
            self.counts.reasons["lost"] += 1
        elif self._backlog or not self._transmit(stamp, parcel):
            self._backlog.append((stamp, parcel.frozen()))
            if isinstance(self.edge.policy, Latest) and len(self._backlog) > self.edge.policy.size:
                self._backlog.popleft()
                self.counts.reasons["replaced"] += 1

    def _flush(self) -> None:
        while self._backlog and self._transmit(*self._backlog[0]):
            self._backlog.popleft()
        if self._backlog:
            return
        if not self._wire.unsent or self._ending:
            while self._held_marks:
                self._wire.send(MARK, self._held_marks.popitem()[1])
        if self._ending and not self._ended:
            self._ended = True
            self._wire.send(END)

    def _transmit(self, stamp: Stamp, parcel: Parcel) -> bool:
        if self._transmitted - self._taken >= self._window:
            return False
        arrays, wire = parcel.arrays, self._wire
        layout, size = lay_out(arrays)
        ring = None
        if size > _INLINE_BYTES:
            ring = self._ring if self._ring and size <= self._ring.slot_bytes else self._grow(size)
            if not ring.free:
                return False
        if parcel.records:
            for number in parcel.records - self._announced:
                self._announced.add(number)
                wire.send(CLASS, number, cloudpickle.dumps(RECORD_CLASSES[number]))
        self._transmitted += 1
        dropped = self.counts.dropped if self.counts.reasons else 0
        if ring is None:
            inline = bytearray(size)
            write_arrays(arrays, layout, inline, 0)
            wire.send(MESSAGE, stamp, parcel.serial, dropped, parcel.tree, layout, inline)
        else:
            # The header goes first, so that the receiver wakes and reads it during the copy.
            slot = ring.free.pop()
            wire.send(MESSAGE, stamp, parcel.serial, dropped, parcel.tree, layout, slot)
            write_arrays(arrays, layout, ring.memory, slot * ring.slot_bytes)
            wire.send(FILLED)
        return True

    def _grow(self, size: int) -> Ring:
        if self._ring is not None:
            self._old_rings.append((self._transmitted, self._ring))
        self._ring = Ring(size, self._window)
        self._ring_number += 1
        self._wire.send(RING, self._ring_number, self._ring.path, self._ring.slot_bytes)
        return self._ring

    def _on_acknowledgement(self, message: list[Any]) -> None:
        self._taken, self.witnessed.delivered, returned = message
        for number, slot in returned:
            if self._ring is not None and number == self._ring_number:
                self._ring.free.append(slot)
        while self._old_rings and self._old_rings[0][0] <= self._taken:
            self._old_rings.popleft()[1].close()
        if self._backlog:
            self._flush()

    def _on_lost(self) -> None:
        self.counts.reasons.update(["lost"] * len(self._backlog))
        self._backlog.clear()
        self._taken = self._transmitted
        while self._old_rings:
            self._old_rings.popleft()[1].close()
        if self._ring is not None:
            self._ring.close()
            self._ring = None
