"""A run's health as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from ranvier.pipeline import Histogram

from .health import Health

_BOUNDS = 1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.2, 0.5, 1, 2, 5


class Metrics(Collector):
    """The answer to one scrape, which is empty until a run has been counted."""

    def __init__(self, health: Health | None) -> None:
        self._health = health

    def collect(self) -> Iterator[Metric]:
        if self._health:
            yield from _of_edges(self._health)
            yield from _of_nodes(self._health)


def _of_edges(health: Health) -> list[Metric]:
    sent = CounterMetricFamily("ranvier_edge_sent", "Messages sent.", labels=["edge"])
    delivered = CounterMetricFamily("ranvier_edge_delivered", "Messages handled.", labels=["edge"])
    dropped = CounterMetricFamily("ranvier_edge_dropped", "Messages dropped.", labels=["edge"])
    reasons = CounterMetricFamily("ranvier_edge_drops", "By reason.", labels=["edge", "reason"])
    waiting = GaugeMetricFamily("ranvier_edge_waiting", "Messages on their way.", labels=["edge"])
    for name, edge in health.edges.items():
        sent.add_metric([name], edge.counts.sent)
        delivered.add_metric([name], edge.counts.delivered)
        dropped.add_metric([name], edge.counts.dropped)
        waiting.add_metric([name], edge.counts.waiting)
        for reason, count in edge.counts.reasons.items():
            reasons.add_metric([name, reason], count)
    return [sent, delivered, dropped, reasons, waiting]


def _of_nodes(health: Health) -> list[Metric]:
    node = ["node"]
    up = GaugeMetricFamily("ranvier_node_running", "1 while the node runs.", labels=node)
    restarts = CounterMetricFamily("ranvier_node_restarts", "Restarts.", labels=node)
    busy = HistogramMetricFamily("ranvier_node_busy_seconds", "Handler calls.", labels=node)
    latency = HistogramMetricFamily(
        "ranvier_node_latency_seconds", "From acquisition to the handler's return.", labels=node
    )
    deadline = GaugeMetricFamily("ranvier_node_deadline_seconds", "For the latency.", labels=node)
    for name, each in health.nodes.items():
        up.add_metric([name], each.stats.state == "running")
        restarts.add_metric([name], len(each.stats.faults))
        busy.add_metric([name], _buckets(each.stats.busy), each.stats.busy.total)
        latency.add_metric([name], _buckets(each.stats.latency), each.stats.latency.total)
    for name, seconds in {t.node: t.deadline for t in health.latencies if t.deadline}.items():
        deadline.add_metric([name], seconds)
    return [up, restarts, busy, latency, deadline]


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    bins = histogram.bins()
    within = [(str(float(b)), sum(n for seconds, n in bins if seconds <= b)) for b in _BOUNDS]
    return [*within, ("+Inf", histogram.count)]
