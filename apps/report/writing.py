"""Putting a report together."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranvier.pipeline import InputError, Stimulus, notice
from ranvier.pipeline.base.files import atomic_write
from ranvier.sinks.actuators.log import Command, as_text

from ..calcium import demo_picture, picture
from ..export.experiment import Experiment, open_experiment
from ..export.recorded import outputs_of
from ..export.timeline import Plane
from ..shell.folder import REPORT
from . import accounts, imaging
from .document import OPENING, Document
from .overview import add_overview
from .responses import add_responses, find_trials

_REDRAWN = picture.PICTURE, demo_picture.PICTURE
_MOST_PICTURES = 8
_END_OF_PNG = b"IEND\xaeB`\x82"
_LONGEST_VALUE = 300


def write_report(folder: Path, out: Path | None) -> Path:
    """It replaces an earlier report, and no other file."""
    path = out or folder
    path = path / REPORT if path.is_dir() else path
    with tempfile.TemporaryDirectory() as scratch:
        experiment = open_experiment(folder, None, Path(scratch))
        if experiment is None:
            raise InputError(f"{folder} holds neither a run's results nor a recording")
        experiment.commands = experiment.commands or _stimuli(experiment)
        if path.exists():
            with path.open(encoding="utf-8", errors="replace") as file:
                if file.read(len(OPENING)) != OPENING:
                    raise InputError(f"{path} is there already, and is no report; give --out")
        text = str(_compose(folder, experiment))
    try:
        _write(path, text)
    except InputError:
        if out:
            raise
        _write(path := Path(tempfile.mkdtemp(prefix="ranvier-"), REPORT), text)
        notice(f"{folder} cannot take the report, so it goes to a temporary folder.")
    for loss in experiment.losses:
        notice(loss)
    return path


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with atomic_write(path, sync=False) as file:
            file.write(text.encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give another --out") from None


def _stimuli(experiment: Experiment) -> dict[str, list[Command]]:
    """For a graph with no actuator, whose stimuli went straight to the source."""
    if not (recording := experiment.recording):
        return {}
    return {
        output: [
            Command(m.time, "sent", "", m.stamp.seq, as_text(m.value), m.time - m.stamp.time)
            for m in recording.messages(output)
        ]
        for output in outputs_of(recording, Stimulus)
    }


def _read_pictures(folder: Path, experiment: Experiment) -> dict[str, bytes]:
    paths = [path for path in sorted(folder.glob("*.png")) if path.name not in _REDRAWN]
    pictures = {}
    for path in paths[:_MOST_PICTURES]:
        if (content := path.read_bytes()).endswith(_END_OF_PNG):
            pictures[path.name] = content
        else:
            experiment.losses.of(path, "it is left out")
    return pictures


def _compose(folder: Path, experiment: Experiment) -> Document:
    document = Document(f"Ranvier report: {folder.resolve().name}")
    planes, stats = experiment.planes, experiment.stats
    pictures = _read_pictures(folder, experiment)
    add_overview(document, experiment)
    for plane in planes:
        _add_plane(document, experiment, plane)
    if experiment.commands:
        document.heading("Commands")
        accounts.add_commands(document, experiment)
    for name, content in pictures.items():
        document.heading(name)
        document.picture(content, name)
    if stats:
        document.heading("Latency")
        accounts.add_latency(document, stats, 1 / planes[0].store.fps if planes else None)
    document.heading("Drops")
    accounts.add_drops(document, experiment)
    if stats and stats.nodes:
        document.heading("Restarts")
        accounts.add_restarts(document, experiment, stats)
    accounts.add_changes(document, experiment)
    if experiment.summary:
        document.heading("Summary")
        shown = "edges", "nodes", "notices"
        kept = {key: value for key, value in experiment.summary.items() if key not in shown}
        document.table(("in summary.json", "value"), _flattened(kept))
    return document


def _add_plane(document: Document, experiment: Experiment, plane: Plane) -> None:
    def heading(text: str) -> None:
        document.heading(f"{text}, {plane.name}" if plane.name else text)

    commands = [command for each in experiment.commands.values() for command in each]
    trials = find_trials(plane, commands, are_aimed_here=len(experiment.planes) == 1)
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
