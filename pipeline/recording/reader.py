"""A recording's contents, read without running or importing any of the graph's code."""

import datetime
import heapq
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..base.errors import RecordingError, suggest
from ..base.notices import Notice
from ..base.stamp import Stamp
from ..codec.parcel import Array, read_dtype, rebuild
from ..codec.type_names import Classes
from ..model.description import GraphDescription
from ..stats.stored import stats_from_plain
from . import events, version1
from .manifest import FORMAT, FORMAT_VERSION
from .notice_file import read_notices

E = TypeVar("E", bound=events.Entry)
_FILES = "ranvier.sources:Movie", "ranvier.sources:Pictures"


class Message(NamedTuple):
    """One that an output sent."""

    time: float
    """When it was sent. Like every time here, it is on the clock of `Recording.start_time`."""
    stamp: Stamp
    value: Any
    is_kept: bool
    """False for a large message that `replay` can compute again. Its value is None here."""


class Call(NamedTuple):
    """One call of a handler or a timer."""

    time: float
    handler: str
    stamp: Stamp | None
    """None for a timer."""
    edges: tuple[str | None, ...]
    """Where each argument came from. None for an optional input that was silent."""


class Change(NamedTuple):
    """One `Run.set`, when it was applied."""

    time: float
    node: str
    parameters: dict[str, Any]
    """In the JSON form of `run.json`."""


class Drop(NamedTuple):
    """Messages that an edge dropped."""

    time: float
    edge: str
    reason: str
    messages: int


class Recording:
    """Opens a finished run, a killed one, or one that is still going. Raises RecordingError."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if not (self.folder / "run.json").is_file():
            raise RecordingError(f"{folder} is not a recording: it has no run.json")
        self.graph: dict[str, Any] = self._read_json("run.json")
        """The content of `run.json`: "nodes", "edges", "versions" and more."""
        if self.graph.get("format") != FORMAT:
            raise RecordingError(f"{folder} is not a recording: its run.json is another program's")
        if (version := self.graph["format_version"]) > FORMAT_VERSION:
            raise RecordingError(f"{folder} has format {version}, which needs a newer Ranvier")
        self._is_version_1 = version == 1
        if self._is_version_1:
            version1.upgrade_graph(self.graph)
        self.started = datetime.datetime.fromisoformat(self.graph["started"])
        """The date and time at which the run began."""
        self.start_time: float = self.graph["start_time"]
        """The launching host's `time.perf_counter()` at `started`."""
        self.outputs: dict[str, str] = {
            f"{name}.{port}": kind
            for name, node in self.graph["nodes"].items()
            for port, kind in node["outputs"].items()
        }
        """The name of each output's type, by "node.port"."""
        ending = self._read_ending()
        self.stats = None if ending is None else stats_from_plain(ending)
        """The final counts and times. None if the run was killed or is still going."""
        self.failures: list[tuple[str, str]] = [
            (failure["node"], failure["reason"]) for failure in (ending or {}).get("failures", [])
        ]
        """The node and the reason of each failure that stopped the run."""
        self._classes = Classes()

    def describe(self) -> GraphDescription:
        """The graph that ran, as frozen data."""
        stored = version1.described(self.graph) if self._is_version_1 else self.graph
        return GraphDescription.from_stored(stored)

    def messages(self, output: str) -> Iterator[Message]:
        """What an output such as "scope.frames" sent, in order, read as it is asked for."""
        if output not in self.outputs:
            raise RecordingError(f"there is no output '{output}'. {suggest(output, self.outputs)}")
        return self._messages(*output.rsplit(".", 1))

    def calls(self, node: str) -> Iterator[Call]:
        """A node's handler calls in order. The timers of external nodes are not among them."""
        if node not in self.graph["nodes"]:
            raise RecordingError(f"there is no node '{node}'. {suggest(node, self.graph['nodes'])}")
        for event in self._events(node):
            if isinstance(event, events.Handled):
                edges = tuple(cause[0] if cause else None for cause in event.causes)
                yield Call(event.time, event.method, event.stamp, edges)
            elif isinstance(event, events.Ticked):
                yield Call(event.time, event.method, None, ())

    def changes(self) -> list[Change]:
        """Every change of a live parameter, oldest first."""
        return [Change(e.time, node, e.parameters) for node, e in self._all(events.Changed)]

    def drops(self) -> list[Drop]:
        """Drops as the nodes noticed them, oldest first. What died with a process is in `stats`."""
        return [Drop(e.time, e.edge, e.reason, e.count) for _, e in self._all(events.Dropped)]

    def notices(self) -> list[Notice]:
        """The run's notices, also if it was killed."""
        final = self.stats.notices if self.stats else []
        return [*dict.fromkeys([*final, *read_notices(self.folder)])]

    def _upstream(self, node: str) -> list[str]:
        """The node and all that feeds it, the nearest first."""
        found = [node]
        for receiver in found:
            for edge in self.graph["edges"].values():
                if edge["target"][0] == receiver and edge["source"][0] not in found:
                    found.append(edge["source"][0])
        return found

    def _is_realtime(self, nodes: list[str] | None = None) -> bool:
        """Whether these nodes' data were stamped as they were taken. Not every run has said."""
        described = self.graph["nodes"]
        told = [node["parameters"].get("realtime") for node in described.values()]
        if len(stated := {answer for answer in told if isinstance(answer, bool)}) == 1:
            return stated.pop()
        return not any(described[name]["class"] in _FILES for name in nodes or described)

    def _all(self, kind: type[E]) -> Iterator[tuple[str, E]]:
        found = [
            [(node, event) for event in self._events(node) if isinstance(event, kind)]
            for node in self.graph["nodes"]
        ]
        return heapq.merge(*found, key=lambda pair: pair[1].time)

    def _messages(self, node: str, port: str) -> Iterator[Message]:
        return map(self._message, self._sent(node, port))

    def _sent(self, node: str, port: str) -> Iterator[events.Sent]:
        held: events.Sent | None = None  # its value may yet come, as the output's retained one
        for event in self._events(node):
            if isinstance(event, events.Sent) and event.port == port:
                if held:
                    yield held
                held = event
            elif isinstance(event, events.Retained) and event.port == port and held:
                held.value = event.value if event.serial == held.serial else held.value
        if held:
            yield held

    def _message(self, sent: events.Sent) -> Message:
        value = None if sent.value is None else self._open(sent.value)
        return Message(sent.time, sent.stamp, value, sent.value is not None)

    def _lives(self, node: str) -> list[tuple[int, Path]]:
        logs = self.folder.glob(f"logs/{node}.*.log")
        return sorted((int(log.name.split(".")[-2]), log) for log in logs)

    def _events(self, node: str) -> Iterator[events.Event]:
        for _, log in self._lives(node):
            yield from self._read_log(log)

    def _read_log(self, log: Path) -> Iterator[events.Event]:
        read = events.read_log(log)
        return map(version1.upgrade_event, read) if self._is_version_1 else read

    def _open(self, value: events.Value) -> Any:
        return rebuild(value.tree, [self._array(block) for block in value.blocks], self._classes)

    def _array(self, block: events.Block) -> Array:
        dtype, data = read_dtype(block.dtype), block.data
        if dtype.hasobject:
            raise RecordingError(f"{self.folder} is damaged: it names an array of objects")
        if not isinstance(data, bytes):
            path, size = self.folder / Path(data[0]).name, math.prod(block.shape) * dtype.itemsize
            if not path.is_file():
                raise RecordingError(f"{path} is missing from the recording")
            with path.open("rb") as file:
                file.seek(data[1])
                data = file.read(size)
            if len(data) < size:
                raise RecordingError(f"{path} has been cut short; was it copied in full?")
        return np.ndarray(block.shape, dtype, data)

    def _read_ending(self) -> dict[str, Any] | None:
        return self._read_json("end.json") if (self.folder / "end.json").exists() else None

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            content = json.loads((self.folder / name).read_bytes())
        except ValueError as error:
            raise RecordingError(f"{self.folder / name} is damaged: {error}") from None
        if not isinstance(content, dict):
            raise RecordingError(f"{self.folder / name} is damaged: it holds no JSON object")
        return content
