"""The sending end of an edge to another process.

At most a window of messages is unacknowledged. The rest wait here, under the edge's policy.
"""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import numpy as np
from ray import cloudpickle

from ..base.stamp import LauncherClock, Stamp
from ..codec.parcel import RECORD_CLASSES, Blank, Parcel
from ..codec.type_names import label_of
from ..model.plan import Edge
from ..model.policies import Latest
from ..runtime.outlet import Outlet
from ..stats.metrics import EdgeStats
from .protocol import FILLED, Ack, Counts, End, Header, Mark, NewClass, NewRing
from .ring import Ring, lay_out, write_arrays
from .wire import Opener, Wire

OVERFULL = "overfull"
_SLACK = 8
"""Lets an edge that never pushes back run on while acknowledgements are on their way."""
_INLINE_BYTES = 4096


class Sender(Outlet):
    """An outlet to another process. It keeps what it is sent while that process is replaced."""

    def __init__(self, edge: Edge, on_break: Callable[[], None]) -> None:
        super().__init__(edge, leaves_process=True)
        self.wakes_receiver = bool(edge.target.node)  # a tap is in no hurry
        self.witnessed = EdgeStats()
        """The receiver's counts, as it last told them."""
        self.unanswered = 0
        self.backlog: deque[tuple[Stamp, Parcel]] = deque()
        self._on_break = on_break
        self._wire: Wire | None = None
        self._is_abandoned = False
        self._is_down = True
        self._window = edge.policy.size + (0 if self.pushes_back else _SLACK)
        self._transmitted = 0
        self._taken = 0
        self._tallied = 0
        self._held_marks: dict[str, Stamp] = {}
        self._ring: Ring | None = None
        self._ring_number = 0
        self._old_rings: deque[tuple[int, Ring]] = deque()
        """Each with the count of messages after which the receiver has surely mapped it."""
        self._announced: set[int] = set()
        self._ending = False
        self._ended = False

    def connect(self, open_wire: Opener) -> None:
        self.disconnect()
        self.witnessed = EdgeStats()
        self._wire = open_wire(self._on_acknowledgement, self._on_lost)
        self._tally()
        self._flush()

    def disconnect(self) -> None:
        """Hear the receiver's last words, and keep what is sent from now on for the next one."""
        if wire := self._wire:
            wire.serve()
            wire.close()
        self._forget_receiver()

    def close(self) -> None:
        """There will be no next receiver."""
        self.disconnect()
        self._is_abandoned = True
        self.counts.reasons.update(["lost"] * len(self.backlog))
        self.backlog.clear()

    def is_receiver_down(self) -> bool:
        return self._is_down

    def is_full(self) -> bool:
        return self._transmitted - self._taken + len(self.backlog) >= self.edge.policy.size

    def send(self, stamp: Stamp, parcel: Parcel, can_wait: bool = True) -> None:
        if self._transmitted - self._taken >= self._window and self._wire:
            self._wire.serve()  # room may have come while the handler ran
        super().send(stamp, parcel, can_wait)
        if self._tallied != self.counts.sent:
            self._tally()

    def wake_receiver(self) -> None:
        if self._transmitted == self._taken and self._wire:
            self._wire.knock()

    def lease(self, size: int) -> Blank | None:
        if size <= _INLINE_BYTES or not self._wire or self._wire.is_remote:
            return None
        return self._ring_for(self._wire, size).lease(size)

    def mark(self, stamp: Stamp) -> None:
        self._held_marks[stamp.origin] = stamp
        self._flush()

    def end(self) -> None:
        self._ending = True
        self._flush()

    def sync(self) -> bool:
        if self._held_marks:
            self._flush()
        if self._tallied != self.counts.sent:
            self._tally()
        return not self._wire.unsent and self._ended if self._wire else self._is_abandoned

    def _tally(self) -> None:
        """Tell of messages that were dropped or held here, so that none can die unseen."""
        if self._wire and not self._wire.unsent:
            self._tallied = self.counts.sent
            self._wire.send(Counts(self.counts.sent, self.counts.reasons))

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        if self._is_abandoned:
            self.counts.reasons["lost"] += 1
        elif self.backlog or not self._transmit(stamp, parcel):
            self.backlog.append((stamp, parcel.frozen()))
            is_lossy = isinstance(self.edge.policy, Latest)
            is_bounded = is_lossy or (self.edge.feedback and self._is_down)
            if is_bounded and len(self.backlog) > self.edge.policy.size:
                self.backlog.popleft()
                self.counts.reasons["replaced" if is_lossy else "lost"] += 1
        elif self._tallied == self.counts.sent - 1:
            self._tallied += 1

    def _flush(self) -> None:
        while self.backlog and self._transmit(*self.backlog[0]):
            self.backlog.popleft()
        if self.backlog or not (wire := self._wire):
            return
        if not wire.unsent or self._ending:
            while self._held_marks:
                wire.send(Mark(self._held_marks.popitem()[1]))
        if self._ending and not self._ended:
            self._ended = True
            wire.send(Counts(self.counts.sent, self.counts.reasons))
            wire.send(End())

    def _transmit(self, stamp: Stamp, parcel: Parcel) -> bool:
        arrays, wire = parcel.arrays, self._wire
        if self._transmitted - self._taken >= self._window or wire is None:
            return False
        layout, size = lay_out(arrays)
        ring = leased = None
        if size > _INLINE_BYTES and not wire.is_remote:
            ring = self._ring_for(wire, size)
            if parcel.in_slot and parcel.in_slot[1].ring is ring:
                leased = parcel.in_slot
            elif not ring.free:
                return False
        if parcel.records:
            for number in parcel.records - self._announced:
                self._announced.add(number)
                describe = label_of if wire.is_remote else cloudpickle.dumps
                wire.send(NewClass(number, describe(RECORD_CLASSES[number])))
        self._transmitted += 1
        header = Header(stamp, parcel.serial, self.counts.sent, parcel.tree, layout)
        if wire.is_remote:
            _send_abroad(wire, header, arrays, size)
        elif ring is None:
            if len(arrays) == 1:
                header.place = arrays[0].tobytes()
            else:
                write_arrays(arrays, layout, inline := bytearray(size), 0)
                header.place = inline
            wire.send(header)
        elif leased:
            filled, slot = leased
            if len(arrays) > 1:  # the buffer is at the start of its slot, so the others follow it
                others = arrays[:filled] + arrays[filled + 1 :]
                first, *places = lay_out([arrays[filled], *others])[0]
                write_arrays(others, places, ring.memory, slot.number * ring.slot_bytes)
                layout[:] = *places[:filled], first, *places[filled:]
            ring.send_leased(slot.number)
            header.place = slot.number
            wire.send(header)
        else:
            # The header goes first, so that the receiver reads it during the copy.
            header.place = number = ring.free.pop()
            header.is_filling = True
            wire.send(header)
            write_arrays(arrays, layout, ring.memory, number * ring.slot_bytes)
            wire.send(FILLED)
        return True

    def _ring_for(self, wire: Wire, size: int) -> Ring:
        if self._ring is not None and size <= self._ring.slot_bytes:
            return self._ring
        ring = Ring(size, self._window)
        if self._ring is not None:
            self._old_rings.append((self._transmitted + 1, self._ring))
        self._ring = ring
        self._ring_number += 1
        wire.send(NewRing(self._ring_number, ring.path, ring.slot_bytes))
        return ring

    def _on_acknowledgement(self, ack: Ack) -> None:
        self._taken, self.witnessed.delivered = ack.taken, ack.delivered
        if ack.status:
            self.witnessed.sent, reasons, self._is_down = ack.status
            self.witnessed.reasons = Counter(reasons)
        for number, slot in ack.returned:
            if self._ring is not None and number == self._ring_number:
                self._ring.give_back(slot)
        while self._old_rings and self._old_rings[0][0] <= self._taken:
            self._old_rings.popleft()[1].close()
        if self.backlog:
            self._flush()

    def _on_lost(self) -> None:
        self._forget_receiver()
        self._on_break()

    def _forget_receiver(self) -> None:
        self.unanswered += self._transmitted - self._taken
        self._wire, self._is_down, self._ended = None, True, False
        self._transmitted = self._taken = 0
        self._announced.clear()
        while self._old_rings:
            self._old_rings.popleft()[1].close()
        if self._ring is not None:
            self._ring.close()
            self._ring = None


class KeepingSender(Sender):
    """The sender of a tap that keeps everything. What is not yet taken waits here, to a limit."""

    def __init__(self, edge: Edge, on_break: Callable[[], None]) -> None:
        super().__init__(edge, on_break)
        self._sizes: deque[int] = deque()
        self._waiting_bytes = 0

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        while len(self._sizes) > len(self.backlog):
            self._waiting_bytes -= self._sizes.popleft()
        if self._ending or self._is_abandoned:
            self.counts.reasons[OVERFULL] += 1
        elif self.backlog or not self._transmit(stamp, parcel):
            size = parcel.footprint()
            if self._waiting_bytes + size > self.edge.max_bytes:
                self.counts.reasons[OVERFULL] += 1
                self.end()
            else:
                self.backlog.append((stamp, parcel.frozen()))
                self._sizes.append(size)
                self._waiting_bytes += size
        elif self._tallied == self.counts.sent - 1:
            self._tallied += 1


def _send_abroad(wire: Any, header: Header, arrays: list[Any], size: int) -> None:
    """Its time goes on the launching host's clock, and the receiver takes it to its own."""
    origin, seq, time, *rest = header.stamp
    header.stamp = origin, seq, time + LauncherClock.offset, *rest
    if len(arrays) == 1 and size and arrays[0].flags.c_contiguous:
        block = arrays[0].reshape(-1).view(np.uint8).data
    else:
        write_arrays(arrays, header.layout, block := bytearray(size), 0)
    if size > _INLINE_BYTES:
        wire.send(header, block)
    else:
        header.place = block
        wire.send(header)
