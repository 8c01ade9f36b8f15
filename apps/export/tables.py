"""CSV files, each with one header line."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ranvier.pipeline import Frame
from ranvier.pipeline.payload import pack
from ranvier.pipeline.recording import Recording
from ranvier.sinks.actuators.log import as_text
from ranvier.sinks.calcium.results import columns

from .experiment import Experiment, Plane

SIGNALS = "traces", "dff", "spikes"


def write_tables(experiment: Experiment, out: Path) -> None:
    for plane in experiment.planes:
        (out / plane.name).mkdir(exist_ok=True)
        _write_plane(plane, out / plane.name)
    recording, planes = experiment.recording, experiment.planes

    def seconds(time: float) -> str:
        start = recording.start_time if recording else 0
        return f"{planes[0].on_own_clock(time) if planes else time - start:.6f}"

    if experiment.commands:
        rows = (
            (seconds(c.time), actuator, c.result, c.reason, c.seq, c.command)
            for actuator, commands in experiment.commands.items()
            for c in commands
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
        events = ((seconds(time), *rest) for time, *rest in _events(recording))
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
    cells = zip(ids, *about["centres"].T, areas, first_frames, strict=True)
    _write(folder / "cells.csv", ("cell", "y", "x", "pixels", "first_frame"), cells)
    motion = zip(when, *about["shifts"].T, about["confidence"], 1 * about["flagged"], strict=True)
    header = "frame", "seconds", "shift_y", "shift_x", "confidence", "flagged"
    _write(folder / "frames.csv", header, ((*start, *rest) for start, *rest in motion))


def _events(recording: Recording) -> Iterable[tuple[Any, ...]]:
    """The messages that hold no array, such as stimuli, and what frames say of themselves."""
    for output, kind in recording.outputs.items():
        for message in recording.messages(output) if kind not in ("Outcome", "None") else ():
            value = message.value
            if isinstance(value, Frame):
                value = {"index": value.index, "time": value.time}
            elif not message.is_kept or any(array.ndim for array in pack(value).arrays):
                break
            yield message.time, output, message.stamp.origin, message.stamp.seq, as_text(value)


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("x", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
