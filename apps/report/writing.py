"""Putting a report together."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranvier.pipeline import InputError

from ..calcium import demo_picture, picture
from ..export.experiment import Plane
from . import accounts, imaging
from .document import OPENING, Document
from .findings import Findings, gather
from .responses import add_responses, find_trials

REPORT = "report.html"
_REDRAWN = picture.PICTURE, demo_picture.PICTURE
_MOST_PICTURES = 8
_LONGEST_VALUE = 300


def write_report(folder: Path, out: Path | None) -> Path:
    """It replaces an earlier report, and no other file."""
    path = out or folder
    path = path / REPORT if path.is_dir() else path
    with tempfile.TemporaryDirectory() as scratch:
        findings = gather(folder, Path(scratch))
        if path.exists():
            with path.open(encoding="utf-8", errors="replace") as file:
                if file.read(len(OPENING)) != OPENING:
                    raise InputError(f"{path} is there already, and is no report; give --out")
        text = str(_compose(folder, findings))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8", errors="backslashreplace")
    os.replace(partial, path)
    return path


def _compose(folder: Path, findings: Findings) -> Document:
    document = Document(f"Ranvier report: {folder.resolve().name}")
    planes, stats = findings.planes, findings.stats
    _add_overview(document, findings)
    for plane in planes:
        _add_plane(document, findings, plane)
    if findings.commands:
        document.heading("Commands")
        accounts.add_commands(document, findings)
    pictures = [path for path in sorted(folder.glob("*.png")) if path.name not in _REDRAWN]
    for path in pictures[:_MOST_PICTURES]:
        document.heading(path.name)
        document.picture(path.read_bytes(), path.name)
    if stats:
        document.heading("Latency")
        accounts.add_latency(document, stats, 1 / planes[0].store.fps if planes else None)
    document.heading("Drops")
    accounts.add_drops(document, findings)
    if stats and stats.nodes:
        document.heading("Restarts")
        accounts.add_restarts(document, findings, stats)
    accounts.add_changes(document, findings)
    if findings.summary:
        document.heading("Summary")
        kept = {k: v for k, v in findings.summary.items() if k not in ("edges", "nodes")}
        document.table(("in summary.json", "value"), _flattened(kept))
    return document


def _add_overview(document: Document, findings: Findings) -> None:
    planes, stats, recording = findings.planes, findings.stats, findings.recording
    figures: dict[str, object] = {}
    if planes:
        figures["cells"] = sum(len(plane.about["ids"]) for plane in planes)
        figures["frames"] = sum(len(plane.seconds) for plane in planes)
        figures["seconds"] = f"{max(plane.seconds[-1] for plane in planes):.1f}"
    if findings.commands:
        results = [c.result for commands in findings.commands.values() for c in commands]
        figures["commands sent"] = results.count("sent")
        figures |= {kind: n for kind in ("dry run", "refused") if (n := results.count(kind))}
    if stats and stats.edges:
        figures["messages dropped"] = sum(edge.dropped for edge in stats.edges.values())
    if stats and stats.nodes:
        figures["restarts"] = sum(len(node.faults) for node in stats.nodes.values())
    if started := recording.started if recording else planes and planes[0].store.started:
        document.say(f"It began on {started:%Y-%m-%d at %H:%M:%S %z}.")
    document.headlines(figures)
    if stats is None:
        document.say("This run has no final counts: it was killed, or is still going.", is_bad=True)
    reasons = dict(recording.failures) if recording else {}
    failed = [name for name, n in stats.nodes.items() if n.state == "failed"] if stats else []
    for name in dict.fromkeys([*reasons, *failed]):
        document.say(f"'{name}' failed. {reasons.get(name, '')}", is_bad=True)


def _add_plane(document: Document, findings: Findings, plane: Plane) -> None:
    def heading(text: str) -> None:
        document.heading(f"{text}, {plane.name}" if plane.name else text)

    commands = [command for each in findings.commands.values() for command in each]
    trials = find_trials(plane, commands, are_aimed_here=len(findings.planes) == 1)
    heading("Cells")
    imaging.add_cells(document, plane)
    if len(plane.about["ids"]):
        heading("Traces")
        imaging.add_traces(document, plane, [float(plane.seconds[t.row]) for t in trials])
        if trials:
            heading("Stimuli")
            add_responses(document, plane, trials)
    heading("Motion")
    imaging.add_motion(document, plane)


def _flattened(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
