"""Running a graph file, and telling what happened."""

import glob
import math
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, Run, Stats
from ranvier.pipeline.base.stamp import now
from ranvier.sinks import Actuator, CalciumResults, Clip, CloudResults, SegmentationResults
from ranvier.sinks.actuators.log import read_log
from ranvier.sinks.calcium.results import RESULTS, STORE
from ranvier.sinks.points.writer import INDEX
from ranvier.sinks.segmentation.writer import PRODUCTS

from ..options import Launch
from ..shell.folder import drawn_edges
from ..shell.progress import Status, milliseconds
from ..shell.session import Session
from ..shell.stimuli import COMMAND_LOGS, STIMULUS_LOGS
from .drawing import as_text
from .reader import read_graph

_WRITERS = {CalciumResults: (RESULTS, STORE), SegmentationResults: PRODUCTS, CloudResults: (INDEX,)}


def run_file(
    file: Path, settings: Sequence[str], dry_run: bool, seconds: float | None, how: Launch
) -> None:
    place = (how.out or Path("ranvier-out", "run")).absolute()
    products = _products(read_graph(file, settings, out=place), place)  # a fault leaves no folder
    with Session("run", how.out, *products, view=how.view) as session:
        session.summary |= {"graph": str(file), "settings": list(settings)}
        graph = read_graph(file, settings, out=session.folder, dry_run=dry_run)
        print(as_text(graph.describe()), file=sys.stderr)
        plan = graph._plan()
        from_sources = {e.source: e.name for e in plan.edges if plan.is_source(e.source.node)}

        def status(run: Run, stats: Stats) -> Status:
            if now() - run._began >= (seconds or math.inf):
                run.stop()
            sent = sum(stats.edges[name].sent for name in from_sources.values())
            return Status(sent, None, f"{_dropped(stats)} dropped")

        def account(run: Run, stats: Stats) -> None:
            session.summary |= {
                "seconds": round(now() - run._began, 3),
                "dropped": _dropped(stats),
                "nodes": {
                    name: {"busy_ms": milliseconds(n.busy), "latency_ms": milliseconds(n.latency)}
                    for name, n in stats.nodes.items()
                },
            }
            session.summary["commands"] = commands = {
                name: _tally(Path(placed.node.log))
                for name, placed in plan.nodes.items()
                if isinstance(placed.node, Actuator) and placed.node.log
            }
            _tell(stats, commands)

        session.run(graph, how, "messages", status, account)


def _products(graph: Graph, out: Path) -> list[str]:
    """The patterns of what the nodes write in `out`, as far as that can be told."""
    paths: list[Path] = []
    for node in (placed.node for placed in graph._nodes.values()):
        if isinstance(node, Actuator) and node.log:
            paths.append(Path(node.log))
        if isinstance(node, Clip):
            paths.append(Path(node.path))
        for kind, names in _WRITERS.items():
            if isinstance(node, kind):
                paths += [Path(vars(node)["folder"], name) for name in names]
    inside = [glob.escape(str(path.relative_to(out))) for path in paths if out in path.parents]
    return [*inside, COMMAND_LOGS, STIMULUS_LOGS]


def _tell(stats: Stats, commands: dict[str, dict[str, Any]]) -> None:
    for name, edge in drawn_edges(stats).items():
        print(f"{name}: {edge.delivered} of {edge.sent} delivered{_listed(edge.reasons)}")
    for name, tally in commands.items():
        done = f"{tally['dry_run']} in a dry run" if tally["dry_run"] else f"{tally['sent']} sent"
        failed = f", {tally['failed']} failed and may have fired" * bool(tally["failed"])
        print(f"{name}: {done}{failed}, {tally['refused']} refused{_listed(tally['reasons'])}")


def _dropped(stats: Stats) -> int:
    return sum(edge.dropped for edge in drawn_edges(stats).values())


def _listed(reasons: Counter[str]) -> str:
    return f" ({', '.join(f'{n} {reason}' for reason, n in reasons.items())})" if reasons else ""


def _tally(log: Path) -> dict[str, Any]:
    commands = read_log(log)
    results = Counter(command.result.replace(" ", "_") for command in commands)
    reasons = Counter(command.reason for command in commands if command.result == "refused")
    counts = {name: results[name] for name in ("sent", "dry_run", "refused", "failed")}
    return {**counts, "reasons": reasons, "log": str(log)}
