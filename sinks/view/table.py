"""A run's health in words and as a table, the same for the page and the terminal."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ranvier.pipeline import EdgeStats
from ranvier.pipeline.model.drawing import FEWEST_BUNDLED

from .health import EdgeHealth, Health, Latency

COLUMNS = "node", "state", "ms", "busy", "input from", "Hz", "queue", "dropped"
NUMERIC = 2, 3, 5, 6


class Row(NamedTuple):
    cells: list[str]
    is_alarming: bool


def figure(value: float) -> str:
    """About three digits, and never an exponent."""
    if math.isnan(value):
        return "–"
    return f"{value:.{0 if value >= 99.95 or not value else 1 if value >= 0.995 else 2}f}"


def rows(health: Health) -> list[Row]:
    """One for each edge, under the node that it leads to."""
    table = []
    for name, node in health.nodes.items():
        stats, is_bottleneck = node.stats, name == health.bottleneck
        state = [stats.state] * (stats.state != "running" or not is_bottleneck)
        state += ["bottleneck"] * is_bottleneck
        state += [f"restart {len(stats.faults)}"] * bool(stats.faults)
        load = f"{node.load:.0%}" if stats.busy.count else "–"
        head = [name, ", ".join(state), figure(1e3 * node.median), load]
        is_down = stats.state in ("restarting", "failed")
        inputs = [edge for edge in health.edges.values() if edge.link.receiver == name]
        if not inputs:
            table.append(Row([*head, "", "", "", ""], is_down))
        for edge in _bundled(inputs):
            queue = f"{edge.counts.waiting}/{edge.link.size}"
            cells = [*head, edge.link.output, figure(edge.rate), queue, _drops(edge)]
            table.append(Row(cells, is_down or (edge.is_dropping and bool(losses(edge)))))
            head = [""] * len(head)
    return table


def _bundled(inputs: list[EdgeHealth]) -> Iterator[EdgeHealth]:
    """Many senders' outputs of one name, as in a team of agents, are added up."""
    by_port = defaultdict(list)
    for edge in inputs:
        by_port[edge.link.output.rpartition(".")[2]].append(edge)
    for port, edges in by_port.items():
        if len(edges) < FEWEST_BUNDLED:
            yield from edges
            continue
        size = sum(edge.link.size for edge in edges)
        yield EdgeHealth(
            edges[0].link._replace(output=f"{len(edges)} × {port}", size=size),
            sum((edge.counts for edge in edges), EdgeStats()),
            sum(edge.rate for edge in edges),
            any(edge.is_dropping for edge in edges),
        )


def _drops(edge: EdgeHealth) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in edge.counts.reasons.items()) or "0"


def losses(edge: EdgeHealth) -> int:
    """Drops other than those that a lossy edge is for, and feedback that came after the end."""
    expected = {"replaced", *["ended"] * edge.link.is_feedback}
    return sum(count for reason, count in edge.counts.reasons.items() if reason not in expected)


def describe_drops(health: Health) -> str:
    edges = health.edges.values()
    replaced = sum((edge.counts.reasons for edge in edges), Counter[str]())["replaced"]
    skipped = f", {replaced} replaced by newer ones" if replaced else ""
    return f"{sum(map(losses, edges))} dropped{skipped}"


def describe_latency(latency: Latency) -> str:
    p50, p99 = (figure(1e3 * latency.recent.percentile(percent)) for percent in (50, 99))
    times = f"{p50} ms, p99 {p99}" if latency.recent.count else "none lately"
    limit = latency.deadline and f", deadline {figure(1e3 * latency.deadline)}, {latency.late} late"
    return f"frame to {latency.what} at {latency.node}: {times}{limit or ''}"


def plain_lines(health: Health) -> list[str]:
    table = [COLUMNS, *(row.cells for row in rows(health))]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if number in NUMERIC else cell.ljust(width)
            for number, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ).rstrip()
        for cells in table
    ]
