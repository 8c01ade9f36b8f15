"""Carrying a replay to the page's process, as `Feed` does a run."""

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import Any, cast

from ranvier.pipeline import (
    EdgeStats,
    InputError,
    Latest,
    Node,
    NodeStats,
    Output,
    Queue,
    RecordingError,
    Stamp,
    Stats,
)
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.codec.plain import from_plain
from ranvier.pipeline.model.drawing import as_svg
from ranvier.pipeline.model.layout import Layout
from ranvier.pipeline.model.parameters import Parameter
from ranvier.pipeline.model.plan import Edge, Endpoint, Placed, Plan
from ranvier.pipeline.recording import Recording

from .controls import describe_control
from .feed import as_sample
from .health import Monitor
from .panels.choice import KINDS, choose_panels

_PAUSE, _STATS_EVERY = 0.1, 1.0
Values = Mapping[str, Mapping[str, Any]]


class Playback:
    """Call it with each message of the replay, which it holds to the recorded pace.

    `declared` has each node's parameters, and `changes` the values that the replay puts in their
    place. Once the page's Stop has been pressed, a call raises KeyboardInterrupt.
    """

    def __init__(
        self,
        send: Callable[..., bool],
        recording: Recording,
        declared: Mapping[str, dict[str, Parameter]],
        changes: Values,
    ) -> None:
        self._send, self._changes = send, changes
        self._plan = _plan_of(recording, declared, changes)
        self._panels, sampling = choose_panels(self._plan)
        self._held = {str(o): deque[tuple[Stamp, Any]](maxlen=n) for o, (n, _) in sampling.items()}
        self._sent = Counter[str]()
        self._drops, self._settings = recording.drops(), deque(recording.changes())
        self._began = self._time = recording.start_time
        self._lag = -float("inf")
        self._is_stopped, self._is_over = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="ranvier-view", daemon=True)
        self._thread.start()

    def __call__(self, output: str, stamp: Stamp, value: Any) -> None:
        if stamp.time > self._time:
            self._time = stamp.time
            # A replay that has fallen behind goes on from there, and does not rush.
            self._lag = max(self._lag, now() - stamp.time)
            self._is_stopped.wait(stamp.time + self._lag - now())
        if self._is_stopped.is_set():
            raise KeyboardInterrupt
        self._sent[output] += 1
        if output in self._held:
            self._held[output].append((stamp, value))

    def finish(self, timeout: float | None) -> bool:
        self._is_over.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def stop(self) -> None:
        self._is_stopped.set()

    def set(self, node: str, name: str, text: str) -> object:
        raise InputError(f"a replay takes no changes; start it with --set {node}.{name}=VALUE")

    def send_controls(self) -> None:
        while self._settings and self._settings[0].time <= self._time:
            _, name, parameters = self._settings.popleft()
            vars(self._plan.nodes[name].node).update(_values(parameters, self._changes.get(name)))
        controls = [
            describe_control(name, key, parameter.annotation, getattr(placed.node, key, None))
            for name, placed in self._plan.nodes.items()
            for key, parameter in placed.node._layout.parameters.items()
            if parameter.is_live
        ]
        self._send("controls", controls)

    def _serve(self) -> None:
        self._send("begin", Monitor(self._plan), as_svg(self._plan), self._panels, "replayed")
        counted, has_ended = now(), False
        while not has_ended:
            has_ended = self._is_over.wait(_PAUSE)
            samples = [
                as_sample(output, *held.popleft())
                for output, held in self._held.items()
                for _ in range(len(held))
            ]
            if samples:
                self._send("samples", samples)
            if has_ended or now() - counted >= _STATS_EVERY:
                counted = now()
                self.send_controls()
                progress = f"{self._time - self._began:.0f} s of the run replayed"
                self._send("stats", now(), self._stats(has_ended), {}, progress, [], has_ended)

    def _stats(self, has_ended: bool) -> Stats:
        """What the replay has sent, and what the live run had dropped by then."""
        edges = {e.name: EdgeStats(self._sent[str(e.source)]) for e in self._plan.edges}
        for drop in self._drops:
            if has_ended or drop.time <= self._time:
                edges[drop.edge].reasons[drop.reason] += drop.messages
        for counts in edges.values():
            counts.delivered = max(counts.sent - counts.dropped, 0)
        state = "ended" if has_ended else "running"
        return Stats(edges, {name: NodeStats(state) for name in self._plan.nodes})


def _plan_of(
    recording: Recording, declared: Mapping[str, dict[str, Parameter]], changes: Values
) -> Plan:
    """Of nodes that only look like the recorded ones: a source's class may not even import."""
    nodes = {}
    for name, description in recording.graph["nodes"].items():
        module, _, title = description["class"].partition(":")
        kind: Any = type(title.rpartition(".")[2], (Node,), {"__module__": module})
        kind._layout = Layout(parameters=declared[name])
        for port, type_name in description["outputs"].items():
            kind._layout.outputs[port] = cast(Any, Output)[KINDS.get(type_name, object)]()
        node = object.__new__(kind)
        vars(node).update(_values(description["parameters"], changes.get(name)))
        nodes[name] = Placed(node, description["process"])
    edges = []
    for name, edge in recording.graph["edges"].items():
        policy = (Latest if edge["policy"]["kind"] == "Latest" else Queue)(edge["policy"]["size"])
        ends = Endpoint(*edge["source"]), Endpoint(*edge["target"])
        edges.append(Edge(*ends, policy, edge["feedback"], label=name))
    return Plan(nodes, edges)


def _values(recorded: Mapping[str, Any], changed: Mapping[str, Any] | None) -> dict[str, Any]:
    values = {}
    for key, plain in recorded.items():
        with contextlib.suppress(RecordingError):  # it was no data, and the page shows none such
            values[key] = from_plain(plain)
    return values | dict(changed or {})
