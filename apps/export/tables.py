"""CSV files, each with one header line."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import Frame
from ranvier.pipeline.base.text import CsvWriter
from ranvier.sinks.actuators.log import as_text
from ranvier.sinks.calcium.results import columns

from .experiment import Experiment
from .recorded import actuators_outputs
from .salvage import SalvagedRecording
from .timeline import Plane

SIGNALS = "traces", "dff", "spikes"
MARKS = "triggered", "targeted", "retired"


def write_tables(experiment: Experiment, out: Path) -> None:
    for plane in experiment.planes:
        (out / plane.name).mkdir(exist_ok=True)
        _write_plane(plane, out / plane.name)
    recording = experiment.recording

    def seconds(time: float) -> str:
        return f"{experiment.seconds(time):.6f}"

    if experiment.commands:
        rows = (
            (f"{at:.6f}", actuator, c.result, c.reason, c.seq, c.command)
            for actuator, commands in experiment.commands.items()
            for at, c in experiment.place(commands)
        )
        header = "seconds", "actuator", "result", "reason", "seq", "command"
        _write(out / "commands.csv", header, sorted(rows, key=lambda row: float(row[0])))
    if recording:
        drops = ((seconds(d.time), d.edge, d.reason, d.messages) for d in recording.drops())
        _write(out / "drops.csv", ("seconds", "edge", "reason", "messages"), drops)
        changes = (
            (seconds(change.time), change.node, name, json.dumps(value))
            for change in recording.changes()
            for name, value in change.parameters.items()
        )
        _write(out / "changes.csv", ("seconds", "node", "parameter", "value"), changes)
        events = _events(experiment, recording)
        _write(out / "messages.csv", ("seconds", "output", "origin", "seq", "value"), events)


def _write_plane(plane: Plane, folder: Path) -> None:
    about, ids = plane.about, plane.about["ids"]
    when = [
        (index, f"{at:.6f}") for index, at in zip(about["frame_index"], plane.seconds, strict=True)
    ]
    for name in SIGNALS:
        rows = (
            (*start, *("" if value != value else f"{value:.9g}" for value in values.tolist()))
            for start, values in zip(when, columns(plane.store, name, ids), strict=True)
        )
        _write(folder / f"{name}.csv", ("frame", "seconds", *(f"cell_{n}" for n in ids)), rows)
    first_frames = about["frame_index"][about["added_at"]]
    areas = np.diff(about["footprint_indptr"])
    marks = [1 * about[mark] for mark in MARKS]
    cells = zip(ids, *about["centres"].T, areas, first_frames, *marks, strict=True)
    _write(folder / "cells.csv", ("cell", "y", "x", "pixels", "first_frame", *MARKS), cells)
    motion = zip(when, *about["shifts"].T, about["confidence"], 1 * about["flagged"], strict=True)
    header = "frame", "seconds", "shift_y", "shift_x", "confidence", "flagged"
    _write(folder / "frames.csv", header, ((*start, *rest) for start, *rest in motion))


def _events(experiment: Experiment, recording: SalvagedRecording) -> Iterable[tuple[Any, ...]]:
    """The messages that hold no array, such as stimuli, and what frames say of themselves."""
    logged = actuators_outputs(recording)
    for output, kind in recording.outputs.items():
        node, port = output.rsplit(".", 1)
        is_listed = output not in logged and kind != "NoneType" and not port.startswith("_")
        for sent in recording._sent(node, port) if is_listed else ():
            if sent.value is None:
                continue
            at, value = sent.time, recording.without_pixels(sent.value)
            if isinstance(value, Frame):
                at, value = sent.stamp.time, {"index": value.index, "time": value.time}
            elif any(block.shape for block in sent.value.blocks):
                continue
            seconds = experiment.after_cause(at, at - sent.stamp.time, sent.stamp.seq)
            yield f"{seconds:.6f}", output, sent.stamp.origin, sent.stamp.seq, as_text(value)


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("x", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = CsvWriter(file)
        writer.writerow(header)
        writer.writerows(rows)
