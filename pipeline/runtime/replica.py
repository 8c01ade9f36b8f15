"""Running one copy of a replicated node. All that a call sends leaves as one numbered batch."""

import threading
from collections.abc import Callable
from typing import Any

from ..base.stamp import Stamp
from ..codec.parcel import pack
from ..model.handlers import OnMessage
from ..model.layout import Layout
from ..model.replicas import AT_ONCE, AT_THE_END, BATCHES, Act, Ticket
from .caller import Caller
from .outputs import Outputs


class ReplicaOutputs(Outputs):
    """Gathers what a replica sends, marks and drops, for the merger to do in order."""

    def __init__(self, name: str, layout: Layout, lock: threading.Lock) -> None:
        super().__init__(name, layout, lock)
        self.outlets[BATCHES], self.serials[BATCHES] = [], 0
        self.acts: list[Act] | None = None
        """The batch so far, while a shared message is in hand."""
        self._has_merger = bool(layout.outputs)

    def send(self, port: str, value: object, stamp: Stamp | None) -> None:
        parcel = pack(value)
        parcel.seal()
        self._act(("send", port, self._outgoing(port, stamp), parcel.frozen().unpack()))

    def mark(self, port: str, stamp: Stamp | None) -> None:
        self._act(("mark", port, self._outgoing(port, stamp), None))

    def drop(self, port: str, reason: str, count: int) -> None:
        self._act(("drop", port, self._outgoing(port, None), (reason, count)))

    def ship(self, ticket: Ticket, acts: list[Act] | None, stamp: Stamp) -> None:
        if self._has_merger:
            super().send(BATCHES, (ticket, acts), stamp)

    def _act(self, act: Act) -> None:
        if self.acts is None:
            self.ship(AT_THE_END if self.is_finishing else AT_ONCE, [act], act[2])
        else:
            self.acts.append(act)


class ReplicaCaller(Caller):
    """Takes the splitter's ticket off each message of the input `split`, and puts it on a batch."""

    outputs: ReplicaOutputs

    def __init__(self, name: str, layout: Layout, lock: threading.Lock, split: str) -> None:
        super().__init__(ReplicaOutputs(name, layout, lock), lock)
        self._method = next(
            method
            for method, cues in layout.handlers.items()
            if any(isinstance(cue, OnMessage) and cue.ports[0]._name == split for cue in cues)
        )

    def handle(self, stamp: Stamp, handler: Callable[..., Any], *values: Any) -> None:
        if handler != getattr(self.node, self._method):
            super().handle(stamp, handler, *values)
            return
        ticket, *message = values[0]  # a ticket alone asks how far this copy has got
        acts: list[Act] = []
        self.outputs.acts = acts
        try:
            if message:
                super().handle(stamp, handler, *message)
        finally:
            self.outputs.acts = None
        self.call(self.outputs.ship, ticket, acts if message else None, stamp)
