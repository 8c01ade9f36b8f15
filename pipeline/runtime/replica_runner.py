"""Running one copy of a replicated node. All that a call sends leaves as one numbered batch."""

import threading
from collections.abc import Callable
from typing import Any

from ..base.errors import GraphError
from ..base.stamp import Stamp
from ..codec.parcel import pack
from ..model.handlers import OnMessage
from ..model.node import Node
from ..model.replicas import AT_ONCE, AT_THE_END, BATCHES, Act, Ticket
from .runner import Runner


def make_runner(name: str, node: Node, lock: threading.Lock, split: str | None) -> Runner:
    return Runner(name, node, lock) if split is None else ReplicaRunner(name, node, lock, split)


class ReplicaRunner(Runner):
    def __init__(self, name: str, node: Node, lock: threading.Lock, split: str) -> None:
        super().__init__(name, node, lock)
        self._outlets[BATCHES], self.serials[BATCHES] = [], 0
        self._acts: list[Act] | None = None
        self._method = next(
            method
            for method, cues in node._layout.handlers.items()
            if any(isinstance(cue, OnMessage) and cue.ports[0]._name == split for cue in cues)
        )

    def handle(self, stamp: Stamp, handler: Callable[..., Any], *values: Any) -> None:
        if handler != getattr(self.node, self._method):
            super().handle(stamp, handler, *values)
            return
        ticket, *message = values[0]  # a ticket alone asks how far this copy has got
        acts: list[Act] = []
        self._acts = acts
        try:
            if message:
                super().handle(stamp, handler, *message)
        finally:
            self._acts = None
        self.call(self._ship, ticket, acts if message else None, stamp)

    def send(self, port: str, value: object, stamp: Stamp | None) -> None:
        parcel = pack(value)
        parcel.seal()
        self._act("send", port, self._outgoing(port, stamp), parcel.frozen().unpack())

    def mark(self, port: str, stamp: Stamp | None) -> None:
        self._act("mark", port, self._outgoing(port, stamp), None)

    def drop(self, port: str, reason: str, count: int) -> None:
        self._act("drop", port, self._outgoing(port, None), (reason, count))

    def expect(self, port: str, lag: int) -> None:
        raise GraphError(f"'{self.name}' is a replica, and sees too few messages to expect()")

    def _act(self, kind: str, port: str, stamp: Stamp, value: object) -> None:
        if self._acts is None:
            self._ship(
                AT_THE_END if self.finishing else AT_ONCE, [(kind, port, stamp, value)], stamp
            )
        else:
            self._acts.append((kind, port, stamp, value))

    def _ship(self, ticket: Ticket, acts: list[Act] | None, stamp: Stamp) -> None:
        if self.node._layout.outputs:
            super().send(BATCHES, (ticket, acts), stamp)
