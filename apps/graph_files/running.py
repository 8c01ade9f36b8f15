"""Running a graph file, and telling what happened."""

import contextlib
import csv
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from ranvier.pipeline import Stats, launch
from ranvier.sinks import Actuator

from ..session import Status, follow, milliseconds, open_view, prepare_folder, write_summary
from .drawing import as_text
from .reader import read_graph


def run_file(
    file: Path,
    settings: Sequence[str],
    dry_run: bool,
    seconds: float | None,
    out: Path | None,
    record: Path | None,
    engine: Literal["ray", "inline"],
    address: str | None,
    view: bool,
) -> str:
    """Returns the lines for the user. The summary is written even if a node fails."""
    read_graph(file, settings)  # a faulty file leaves no folder behind
    folder = prepare_folder(out, "run")
    graph = read_graph(file, settings, out=folder, dry_run=dry_run)
    print(as_text(graph), file=sys.stderr)
    plan = graph._plan()
    fed = {edge.target.node for edge in plan.edges if not edge.feedback}
    from_sources = {e.source: e.name for e in plan.edges if e.source.node not in fed}.values()
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(open_view(view))
        run = stack.enter_context(launch(graph, engine=engine, address=address, record=record))
        running = stack.pop_all()
    started = time.monotonic()

    def status(stats: Stats) -> Status:
        if time.monotonic() - started >= (seconds or math.inf):
            run.stop()
        sent = sum(stats.edges[name].sent for name in from_sources)
        return Status(sent, None, f"{_dropped(stats)} dropped")

    ended = "failed"
    try:
        with running:
            ended = "finished" if follow(run, "messages", status, page) else "interrupted"
    finally:
        stats = run.stats()
        nodes = {name: placed.node for name, placed in plan.nodes.items()}
        commands = {
            name: _tally(Path(node.log))
            for name, node in nodes.items()
            if isinstance(node, Actuator) and node.log
        }
        summary = {
            "graph": str(file),
            "settings": list(settings),
            "completed": ended == "finished",
            "ended": ended,
            "seconds": round(time.monotonic() - started, 3),
            "dropped": _dropped(stats),
            "commands": commands,
            "nodes": {
                name: {"busy_ms": milliseconds(node.busy), "latency_ms": milliseconds(node.latency)}
                for name, node in stats.nodes.items()
            },
        }
        write_summary(folder, summary, stats)
    lines = [
        f"{name}: {edge.delivered} of {edge.sent} delivered{_listed(edge.reasons)}"
        for name, edge in stats.edges.items()
    ]
    for name, tally in commands.items():
        done = f"{tally['dry_run']} in a dry run" if tally["dry_run"] else f"{tally['sent']} sent"
        lines.append(f"{name}: {done}, {tally['refused']} refused{_listed(tally['reasons'])}")
    return "\n".join([*lines, f"Results are in {folder}"])


def _dropped(stats: Stats) -> int:
    return sum(edge.dropped for edge in stats.edges.values())


def _listed(reasons: Counter[str]) -> str:
    return f" ({', '.join(f'{n} {reason}' for reason, n in reasons.items())})" if reasons else ""


def _tally(log: Path) -> dict[str, Any]:
    results, reasons = Counter[str](), Counter[str]()
    with log.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            results[row["result"]] += 1
            if row["result"] == "refused":
                reasons[row["reason"]] += 1
    counts = {name.replace(" ", "_"): results[name] for name in ("sent", "dry run", "refused")}
    return {**counts, "reasons": reasons, "log": str(log)}
