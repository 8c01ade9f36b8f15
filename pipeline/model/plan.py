"""A checked graph as plain data: what the engines run."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .node import Node
from .policies import Policy, Queue


class Endpoint(NamedTuple):
    """One port of one node. As text it reads "node.port"."""

    node: str
    port: str

    def __str__(self) -> str:
        return f"{self.node}.{self.port}"


@dataclass(frozen=True)
class Edge:
    """A connection from an output to an input, with its policy."""

    source: Endpoint
    target: Endpoint
    policy: Policy
    feedback: bool = False
    initial: tuple[object, ...] = ()
    """Empty, or the one value that the edge starts with."""
    is_retained: bool = False
    resumers: frozenset[str] = frozenset()
    """Sources that go back to a snapshot when restarted, and whose repeats are dropped here."""
    label: str = ""
    """The name of an edge that the user drew to a replicated node."""
    interval: float = 0.0
    """For a tap that only samples, the least seconds between two batches."""
    max_bytes: int = 0
    """For a tap that keeps everything, how much may wait."""

    @functools.cached_property
    def name(self) -> str:
        return self.label or f"{self.source}->{self.target}"

    @property
    def is_private(self) -> bool:
        """Whether the graph added it by itself. See `private_edges.py`."""
        return self.source.port.startswith("_")

    @property
    def pushes_back(self) -> bool:
        return isinstance(self.policy, Queue) and not self.feedback


@dataclass(frozen=True)
class Placed:
    """A node, with where and how it is to run."""

    node: Node
    process: str
    threads: int = 1
    gpus: float = 0
    host: str | None = None
    restarts: int = 0
    spin: float = 0.0
    split: str | None = None
    """For a replica, the input whose messages it shares with the others."""


class Topology:
    """What follows from a graph's edges alone."""

    edges: Sequence[Edge]

    def is_source(self, node: str) -> bool:
        """Whether only feedback leads to this node, if anything does."""
        return all(edge.feedback or edge.target.node != node for edge in self.edges)

    def downstream(self, nodes: Iterable[str], *, with_feedback: bool = False) -> set[str]:
        """These nodes, and all that their messages can lead to."""
        reached = set(nodes)
        edges = [edge for edge in self.edges if with_feedback or not edge.feedback]
        while more := {e.target.node for e in edges if e.source.node in reached} - reached:
            reached |= more
        return reached

    def upstream(self, node: str) -> list[str]:
        """The node and all that feeds it, the nearest first."""
        found = [node]
        for receiver in found:
            senders = [e.source.node for e in self.edges if e.target.node == receiver]
            found += [sender for sender in dict.fromkeys(senders) if sender not in found]
        return found


@dataclass(frozen=True)
class Plan(Topology):
    """A checked graph with its node objects, as an engine runs it."""

    nodes: dict[str, Placed]
    """Senders before their receivers. A worker's plan holds only the nodes that it runs."""
    edges: list[Edge]

    def processes(self) -> dict[str, "Plan"]:
        """One plan for each process."""
        groups: dict[str, dict[str, Placed]] = {}
        for name, placed in self.nodes.items():
            groups.setdefault(placed.process, {})[name] = placed
        return {process: Plan(nodes, self.edges) for process, nodes in groups.items()}

    @property
    def placement(self) -> Placed:
        """Of a process's plan, whose nodes agree on threads, GPUs and host."""
        return next(iter(self.nodes.values()))

    def is_external(self, node: str) -> bool:
        return self.is_source(node) or self.nodes[node].node.is_external()

    def leaves_process(self, edge: Edge) -> bool:
        source, target = self.nodes.get(edge.source.node), self.nodes.get(edge.target.node)
        return source is None or target is None or source.process != target.process

    def capacity_upstream(self, node: str) -> int:
        """How many messages can be on their way to a node: the most one branch can lead by."""
        forward = Plan({}, [edge for edge in self.edges if not edge.feedback])
        reached = forward.upstream(node)
        return sum(edge.policy.size + 1 for edge in forward.edges if edge.target.node in reached)
