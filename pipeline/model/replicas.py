"""A replicated node as a splitter, its copies, and a merger that puts their work back in order."""

import heapq
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any, Literal

from ..base.errors import GraphError, InputError
from ..base.stamp import Stamp
from .handlers import every, on
from .named_ports import add_outputs
from .node import Node, context_of
from .plan import Edge, Endpoint, Placed, Plan
from .policies import Queue
from .ports import Input, Output

Key = Callable[[Any], Hashable] | Literal["origin"]
Ticket = tuple[int, int]
"""How often the splitter had been restarted, and the message's number since."""
Act = tuple[str, str, Stamp, Any]
AT_ONCE, AT_THE_END = (-1, 0), (1 << 62, 0)
BATCHES = "#"
"""The output on which a copy answers the merger."""
_LANE = Queue(4)
_ROLL_CALL = 0.2
_MOST_KEYS = 1 << 16


def copies_of(name: str, names: Iterable[str]) -> list[str]:
    """The nodes that hold this node's parameters."""
    prefix = f"{name}#"
    copies = [n for n in names if n.startswith(prefix) and n.removeprefix(prefix).isdecimal()]
    return copies or [name]


class Split(Node):
    """Shares a stream out among a node's copies, and numbers each message."""

    count: int
    key: Any = None
    inp = Input[Any]()

    def __post_init__(self) -> None:
        add_outputs(self, {f"to{number}": Output() for number in range(self.count)})

    def setup(self) -> None:
        self._issued = 0
        self._homes: dict[Hashable, int] = {}

    @on(inp)
    def route(self, message: Any) -> None:
        number = self._choose(message)
        self._issued += 1
        self._send_ticket(number, message)

    @every(_ROLL_CALL)
    def call_the_roll(self) -> None:
        """Once every copy has answered, the merger knows that what is missing was lost."""
        for number in range(self.count):
            self._send_ticket(number)

    def snapshot(self) -> dict[Hashable, int]:
        return self._homes

    def restore(self, state: dict[Hashable, int]) -> None:
        self._homes = state

    def _send_ticket(self, number: int, *message: Any) -> None:
        context = context_of(self)
        context.outputs.send(f"to{number}", ((context.life, self._issued), *message), None)

    def _choose(self, message: Any) -> int:
        if self.key is None:
            return self._issued % self.count
        key = self.stamp.origin if self.key == "origin" else self.key(message)
        if isinstance(key, numbers.Integral):
            return int(key) % self.count
        if key not in self._homes:
            if len(self._homes) == _MOST_KEYS:
                raise InputError(f"there are over {_MOST_KEYS} keys; make the key a whole number")
            self._homes[key] = len(self._homes) % self.count
        return self._homes[key]


class Merge(Node):
    """Sends on what a node's copies made, in the order of the splitter's numbers."""

    count: int
    retains: dict[str, bool]
    inp = Input[Any]()

    def __post_init__(self) -> None:
        add_outputs(self, {port: Output(retain=retain) for port, retain in self.retains.items()})

    def setup(self) -> None:
        self._next: Ticket = (0, 1)
        self._reached: dict[str, Ticket] = {}
        self._early: list[tuple[Ticket, int, list[Act]]] = []
        self._arrivals = itertools.count()

    @on(inp)
    def collect(self, batch: tuple[Ticket, list[Act] | None]) -> None:
        ticket, acts = batch
        if ticket not in (AT_ONCE, AT_THE_END):
            self._reached[self.stamp.sender] = ticket
        if acts is not None:
            heapq.heappush(self._early, (ticket, next(self._arrivals), acts))
        if len(self._reached) == self.count:
            life, number = min(self._reached.values())
            self._next = max(self._next, (life, number + 1))
        while self._early and self._early[0][0] <= self._next:
            self._release()

    def flush(self) -> None:
        while self._early:
            self._release()

    def _release(self) -> None:
        (life, number), _, acts = heapq.heappop(self._early)
        self._next = max(self._next, (life, number + 1))
        for kind, port, stamp, value in acts:
            if kind == "send":
                context_of(self).outputs.send(port, value, stamp)
            elif kind == "mark":
                context_of(self).outputs.mark(port, stamp)
            else:
                context_of(self).outputs.drop(port, *value)


def replicate(plan: Plan, name: str, count: int, key: Key | None) -> Plan:
    """The merger takes the node's name, so the edges that leave it stay as they are."""
    placed, layout = plan.nodes[name], plan.nodes[name].node._layout
    incoming = [edge for edge in plan.edges if edge.target.node == name]
    streams = {edge.target.port for edge in incoming if not (edge.feedback or edge.is_retained)}
    if len(streams) != 1 or layout.joined:
        raise GraphError(
            f"'{name}' has replicas, so it needs exactly one input to share out, and no join. "
            "Other inputs may take feedback or retained outputs, which every copy gets."
        )
    [split] = streams
    splitter, copies = f"{name}#split", [f"{name}#{number}" for number in range(count)]
    router = Placed(Split(count, key), f"<{splitter}>", restarts=placed.restarts)
    added = {splitter: router}
    edges = [edge for edge in plan.edges if edge.target.node != name]
    for edge in incoming:
        if edge.target.port == split:
            edges.append(replace(edge, target=Endpoint(splitter, "inp"), label=edge.name))
        else:
            edges += [replace(edge, target=Endpoint(copy, edge.target.port)) for copy in copies]
    for number, copy in enumerate(copies):
        added[copy] = replace(placed, process=f"<{copy}>", split=split)
        edges.append(Edge(Endpoint(splitter, f"to{number}"), Endpoint(copy, split), _LANE))
        if layout.outputs:
            edges.append(Edge(Endpoint(copy, BATCHES), Endpoint(name, "inp"), _LANE))
    if layout.outputs:
        retains = {port: output._retain for port, output in layout.outputs.items()}
        added[name] = replace(router, node=Merge(count, retains))
    nodes: dict[str, Placed] = {}
    for other, its_place in plan.nodes.items():
        nodes |= added if other == name else {other: its_place}
    return Plan(nodes, edges)
