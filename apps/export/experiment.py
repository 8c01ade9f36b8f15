"""What there is to export, be it in a results folder or in a recording."""

import contextlib
import csv
import datetime
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.recording import Recording, replay
from ranvier.sinks.actuators.log import COLUMNS, Result
from ranvier.sinks.actuators.log import FORMAT_VERSION as LOG_VERSION
from ranvier.sinks.calcium.results import STORE, describe
from ranvier.sinks.calcium.store import Store, StoreWriter

Clock = Literal["frames", "arrival"]


class Command(NamedTuple):
    """A line of an actuator's log."""

    time: float
    result: str
    reason: str
    seq: int | None
    command: str
    age: float | None
    """Seconds since the frame that caused it."""


@dataclass
class Plane:
    name: str
    store: Store
    about: dict[str, NDArray[Any]]
    seconds: NDArray[np.float64]
    arrivals: NDArray[np.float64]
    """Each frame's stamp, on the clock of the commands."""

    def on_own_clock(self, time: float) -> float:
        frame = max(int(np.searchsorted(self.arrivals, time, "right")) - 1, 0)
        return float(self.seconds[frame] + time - self.arrivals[frame])


@dataclass
class Experiment:
    planes: list[Plane]
    commands: dict[str, list[Command]]
    started: datetime.datetime
    clock: Clock
    recording: Recording | None = None


def open_experiment(folder: Path, clock: Clock | None, scratch: Path) -> Experiment:
    """A recording's activity is first put into stores, in `scratch`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    if (folder / "run.json").is_file():
        return _from_recording(Recording(folder), clock, scratch)
    stores = {path.parent.name: Store(path) for path in sorted(folder.glob(f"*/{STORE}"))}
    if (folder / STORE).is_dir():
        stores = {"": Store(folder / STORE)}
    if not stores:
        raise InputError(f"{folder} holds neither calcium results nor a recording")
    summary = folder / "summary.json"
    is_live = summary.is_file() and json.loads(summary.read_bytes()).get("live") is True
    clock = clock or ("arrival" if is_live else "frames")
    started = min(store.started for store in stores.values())
    return Experiment(_planes(stores, clock), read_logs(folder), started, clock)


def read_logs(folder: Path) -> dict[str, list[Command]]:
    logs = sorted(folder.glob("*.commands.csv"))
    return {log.name.removesuffix(".commands.csv"): _read_log(log) for log in logs}


def _planes(stores: dict[str, Store], clock: Clock) -> list[Plane]:
    firsts = {name: next(store.rows(), None) for name, store in stores.items()}
    starts = {name: float(row.header["time"]) for name, row in firsts.items() if row}
    if stores and not starts:
        raise InputError("the run ended before its first frame, so there is nothing to export")
    planes = []
    for name, start in starts.items():
        about = describe(stores[name])
        arrivals = about["times"] + start
        seconds = about["frame_index"] / stores[name].fps
        if clock == "arrival":
            seconds = arrivals - min(starts.values())
        planes.append(Plane(name, stores[name], about, seconds, arrivals))
    return planes


def _read_log(path: Path) -> list[Command]:
    # A run that was killed may have stopped in mid-line, or in mid-character.
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        table = csv.DictReader(file)
        rows = [(table.line_num, row) for row in table if any(row.values())]
        header = table.fieldnames or COLUMNS
    if missing := [name for name in COLUMNS if name not in header]:
        raise InputError(
            f"{path} has no column '{missing[0]}': its first line must be {','.join(COLUMNS)}. "
            "If a spreadsheet has saved it, use the original"
        )
    if rows and None in rows[-1][1].values():
        rows.pop()
    commands = []
    for line, row in rows:
        try:
            commands.append(_read_command(row))
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return commands


def _read_command(row: dict[str, str]) -> Command:
    def number(column: str) -> float:
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float(row[column])):
                return value
        raise ValueError(f"{column} must be a plain number, not {row[column]!r:.40}")

    if None in row.values():
        raise ValueError("it has too few columns")
    if number("version") > LOG_VERSION:
        raise ValueError("it was written by a later Ranvier; upgrade to read it")
    if row["result"] not in (results := get_args(Result)):
        raise ValueError(f"result must be one of {', '.join(results)}, not {row['result']!r:.40}")
    seq = int(number("seq")) if row["seq"] else None
    age = number("age_ms") / 1e3 if row["age_ms"] else None
    return Command(number("time"), row["result"], row["reason"], seq, row["command"], age)


def _from_recording(recording: Recording, clock: Clock | None, scratch: Path) -> Experiment:
    outputs: dict[str, list[str]] = {kind: [] for kind in ("Activity", "Cells", "Outcome")}
    for output, kind in recording.outputs.items():
        outputs.get(kind, []).append(output)
    stores = {}
    for activity in outputs["Activity"]:
        node = activity.rpartition(".")[0]
        near = _upstream(recording, node)
        fps = next(filter(None, (_parameter(recording, n, "fps") for n in near)), None)
        if fps is None:
            raise InputError(f"no node at or before '{node}' has an fps, so it cannot be exported")
        cells = [output for output in outputs["Cells"] if output.rpartition(".")[0] in near]
        _fill_store(recording, activity, cells[:1], StoreWriter(scratch / node, fps))
        name = node.removesuffix(" extract")  # `ranvier calcium` names them "plane0 extract"
        stores[name if len(outputs["Activity"]) > 1 else ""] = Store(scratch / node)
    commands = {
        output.rpartition(".")[0]: [
            Command(o.time, o.result, o.reason, stamp.seq, o.command, o.age)
            for _, stamp, o, _ in recording.messages(output)
        ]
        for output in outputs["Outcome"]
    }
    classes = [node["class"] for node in recording.graph["nodes"].values()]
    is_live = not any(str(name).endswith("Movie") for name in classes)
    # Without results there is no frame rate to count by.
    clock = (clock or ("arrival" if is_live else "frames")) if stores else "arrival"
    return Experiment(_planes(stores, clock), commands, recording.started, clock, recording)


def _parameter(recording: Recording, node: str, name: str) -> Any:
    return recording.graph["nodes"][node]["parameters"].get(name)


def _upstream(recording: Recording, node: str) -> list[str]:
    """The node and all that feeds it, the nearest first."""
    found = [node]
    for receiver in found:
        for edge in recording.graph["edges"].values():
            if edge["target"][0] == receiver and edge["source"][0] not in found:
                found.append(edge["source"][0])
    return found


def _fill_store(recording: Recording, activity: str, cells: list[str], store: StoreWriter) -> None:
    last: dict[str, Any] = {}
    written = 0
    for output in cells:
        for message in recording.messages(output):
            last[output] = message.value
    is_whole = None not in last.values()
    for message in recording.messages(activity):
        if not message.is_kept:
            is_whole = False
            break
        store.append(message.value, message.stamp.time)
        written += 1
    if not is_whole:
        print("Replaying the run, for messages that were too large to keep.", file=sys.stderr)
        seen = 0

        def take(output: str, stamp: Any, value: Any) -> None:
            nonlocal seen
            if output in cells:
                last[output] = value
            elif output == activity and (seen := seen + 1) > written:
                store.append(value, stamp.time)

        replay(recording.folder, on_message=take)
    for value in last.values():
        if value is not None:
            store.replace_cells(value)
    store.close()
