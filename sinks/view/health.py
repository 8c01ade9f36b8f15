"""How a run is doing just now, from its counts and times at successive moments."""

import math
import numbers
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ranvier.pipeline import EdgeStats, Histogram, NodeStats, Queue, Run, Stats
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.model.node import is_realtime
from ranvier.pipeline.model.plan import Plan

from ..actuators.base import Actuator

_WINDOW = 5.0
_STRAINED = 0.8
_MOST_LATENCIES = 4


class Link(NamedTuple):
    sender: str
    output: str
    receiver: str
    size: int
    is_feedback: bool
    pushes_back: bool


class Timed(NamedTuple):
    """A node at which the latency matters."""

    node: str
    what: str
    actuator: str | None
    """The one whose deadline holds. Without one, it is the period of `source`."""
    source: str | None


@dataclass(frozen=True)
class EdgeHealth:
    link: Link
    counts: EdgeStats
    rate: float
    is_dropping: bool


@dataclass(frozen=True)
class NodeHealth:
    stats: NodeStats
    median: float
    """Seconds that a handler call takes. NaN if there has been none lately."""
    load: float
    """The share of the time that it spends in handlers."""


@dataclass(frozen=True)
class Latency:
    node: str
    what: str
    recent: Histogram
    deadline: float | None
    late: int
    """Over the whole run."""


@dataclass(frozen=True)
class Health:
    nodes: dict[str, NodeHealth]
    edges: dict[str, EdgeHealth]
    latencies: list[Latency]
    bottleneck: str | None
    is_strained: bool
    """Whether the bottleneck holds the run back, or nearly does."""


def deadlines_of(run: Run) -> dict[str, float]:
    """Each actuator's, as it is now."""
    nodes = run._graph._nodes.items()
    actuators = [name for name, placed in nodes if isinstance(placed.node, Actuator)]
    return {name: run._live_parameters(name)["deadline"] for name in actuators}


class Monitor:
    """It keeps nothing of the run but plain data, so it can go to another process."""

    def __init__(self, run: Run | Plan) -> None:
        """A plan stands for a replay, in which nothing is timed."""
        if isinstance(run, Plan):
            plan, began, live = run, now(), set[str]()
            self._processes = {name: placed.process for name, placed in plan.nodes.items()}
            self.timed = []
        else:
            plan, began, live = run._plan, run._began, set(run._supervisor.live_sources)
            self._processes = {name: run._supervisor.process_of(name) for name in plan.nodes}
            live |= {name for name, placed in plan.nodes.items() if is_realtime(placed.node)}
            self.timed = _where_to_time(plan, live)
        self._links = {
            edge.name: Link(
                edge.source.node,
                str(edge.source),
                edge.target.node,
                edge.policy.size,
                edge.feedback,
                isinstance(edge.policy, Queue) and not edge.feedback,
            )
            for edge in plan.edges
        }
        self._rates = {name: _stated_rate(plan.nodes[name].node) for name in live}
        edges = {name: EdgeStats() for name in self._links}
        self._start = began, Stats(edges, {name: NodeStats() for name in plan.nodes})
        self._past = deque([self._start])

    def assess(
        self,
        stats: Stats,
        deadlines: Mapping[str, float],
        *,
        time: float | None = None,
        whole_run: bool = False,
    ) -> Health:
        """Rates and times are those of the last few seconds, or of the `whole_run`."""
        time = now() if time is None else time
        self._past.append((time, stats))
        while time - self._past[1][0] >= _WINDOW:
            self._past.popleft()
        then, before = self._start if whole_run else self._past[0]
        seconds = max(time - then, 1e-9)
        edges = {}
        for name, counts in stats.edges.items():
            earlier = before.edges[name]
            rate = max(counts.sent - earlier.sent, 0) / seconds
            is_dropping = counts.dropped > earlier.dropped
            edges[name] = EdgeHealth(self._links[name], counts, rate, is_dropping)
        nodes = {}
        for name, node in stats.nodes.items():
            busy = node.busy.since(before.nodes[name].busy)
            nodes[name] = NodeHealth(node, busy.percentile(50), min(busy.total / seconds, 1))
        latencies = []
        for name, what, actuator, source in self.timed:
            deadline = deadlines[actuator] if actuator else self._period(source, edges)
            ever = stats.nodes[name].latency
            late = sum(count for age, count in ever.bins() if age > (deadline or math.inf))
            recent = ever.since(before.nodes[name].latency)
            latencies.append(Latency(name, what, recent, deadline, late))
        if len(latencies) > _MOST_LATENCIES:
            worst = sorted(latencies, key=lambda latency: -latency.recent.max)[:_MOST_LATENCIES]
            latencies = sorted(worst, key=lambda latency: latency.node)
        return Health(nodes, edges, latencies, *self._bottleneck(nodes, edges))

    def _period(self, source: str | None, edges: dict[str, EdgeHealth]) -> float | None:
        rate = source and (self._rates[source] or _rate_of(source, edges))
        return 1 / rate if rate else None

    def _bottleneck(
        self, nodes: dict[str, NodeHealth], edges: dict[str, EdgeHealth]
    ) -> tuple[str | None, bool]:
        """The node behind which a queue stays full, or else the busiest of the busiest process."""
        full = [
            link
            for name, link in self._links.items()
            if link.pushes_back
            and all(stats.edges[name].waiting >= link.size for _, stats in list(self._past)[-3:])
        ]
        blocking = {link.receiver for link in full} - {link.sender for link in full}
        # A live source that keeps its pace may spend its handlers waiting for its device.
        punctual = {n for n, hz in self._rates.items() if _rate_of(n, edges) >= _STRAINED * hz}
        loads = {name: node.load for name, node in nodes.items() if name not in punctual}
        shared = defaultdict[str, float](float)
        for name, load in loads.items():
            shared[self._processes[name]] += load
        ranks = [(n in blocking, shared[self._processes[n]], load, n) for n, load in loads.items()]
        is_blocking, load, _, name = max(ranks, default=(False, 0, 0, ""))
        return name if is_blocking or load else None, is_blocking or load > _STRAINED


def _rate_of(sender: str, edges: dict[str, EdgeHealth]) -> float:
    return max((edge.rate for edge in edges.values() if edge.link.sender == sender), default=0)


def _stated_rate(node: Any) -> float:
    """0 if it states none."""
    rates = (getattr(node, name, None) for name in ("fps", "rate", "pace"))
    numeric = (r for r in rates if isinstance(r, numbers.Real) and not isinstance(r, bool))
    return next(map(float, numeric), 0)


def _where_to_time(plan: Plan, live: set[str]) -> list[Timed]:
    """Where commands are decided and carried out or, in a graph with none, where results leave."""

    def timed(node: str, what: str, actuator: str | None = None) -> Timed:
        feeding = (s for s in sorted(live) if node in plan.downstream([s], with_feedback=False))
        return Timed(node, what, actuator, next(feeding, None))

    found, results = [], []
    learners = {edge.source.node for edge in plan.edges if edge.feedback}
    for edge in plan.edges:
        (sender, port), receiver = edge.source, edge.target.node
        target = plan.nodes[receiver].node
        if isinstance(target, Actuator):
            actuator = receiver.partition("#")[0]  # of which it may be a replica
            # Commands may be rare, and their sender is timed on every frame.
            found += [timed(sender, "decision", actuator), timed(receiver, "command", actuator)]
        elif edge.feedback and plan.is_source(receiver):
            found.append(timed(sender, "command"))
        elif not (target._layout.outputs or edge.is_private) and sender not in learners:
            output = plan.nodes[sender].node._layout.outputs.get(port)
            if output and output._type not in (None, type(None)):
                results.append(sender)
    ends = results or [name for name in plan.nodes if name not in learners]
    last = [n for n in ends if not plan.downstream([n], with_feedback=False) & ({*ends} - {n})]
    chosen = found or [timed(name, "result") for name in last]
    return [each for each in dict.fromkeys(chosen) if not plan.is_source(each.node)]
