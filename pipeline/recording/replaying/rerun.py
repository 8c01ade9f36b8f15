"""Running a recorded graph again, on the calling thread, with the world played from the disk."""

import contextlib
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from ...base.notices import Notice, notice
from ...base.stamp import Stamp
from ...codec.parcel import Parcel, pack
from ...codec.type_names import is_ours
from ...model.graph import Graph
from ...model.node import Node
from ...model.plan import Edge, Placed, Plan
from ...model.replicas import copies_of
from ...model.sharing import streams
from ...runtime.inbox import Sealed
from ...runtime.outlet import LocalOutlet
from ...runtime.replica_runner import make_runner
from ...runtime.runner import Runner
from .. import events
from ..reader import Recording
from .comparison import Difference
from .players import ExactPlayer, FreePlayer, NodePlayer, Player, RecordedMessage
from .rebuilding import class_to_run, make_edges, make_node, make_nodes, why_undeclared

Listener = Callable[[str, Stamp, Any], object]


@dataclass(frozen=True)
class Outcome:
    """What a replay found."""

    compared: int
    """How many messages were checked against the recording."""
    difference: Difference | None
    """The first one, or None if every compared message was the same, bit for bit."""
    sent: Counter[str]
    """How many messages each output sent, by "node.port"."""
    rerun: list[str]
    """The nodes that a changed parameter can reach. Their messages are not compared."""
    cut_short: list[str]
    """The nodes that stopped early, because a message that they had handled was not to be had."""
    played: list[str] = field(default_factory=list)
    """The nodes that were not run, for want of a declaration. What they sent live was used."""


def replay(
    folder: str | os.PathLike[str],
    *,
    graph: Graph | None = None,
    changes: Mapping[str, Mapping[str, Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    on_message: Listener | None = None,
) -> Outcome:
    """Give every node the calls that it had in the recorded run, and compare what it sends.

    Sources and actuators never run. A node with code of yours runs only if its own `is_external()`
    returns False; otherwise what it sent live is used, with a notice. Nodes are imported by the
    names in the recording, or taken from `graph`.

    `changes` gives other parameters, as in {"trigger": {"threshold": 2.0}}.
    Files that nodes write go into `out`, or are thrown away. `on_message("node.port", stamp,
    value)` is called with every message.

    Raises RecordingError, InputError for a change that cannot be made, and NodeError if a node
    fails where it had not.
    """
    recording = Recording(folder)
    changes = {
        copy: parameters
        for name, parameters in (changes or {}).items()
        for copy in copies_of(name, recording.graph["nodes"])
    }
    with contextlib.ExitStack() as stack:
        out = Path(out or stack.enter_context(tempfile.TemporaryDirectory())).absolute()
        nodes = make_nodes(recording, graph, changes, out)
        edges = make_edges(recording, graph, nodes)
        if (shared := _shared(changes, nodes, edges)) != changes:
            changes, nodes = shared, make_nodes(recording, graph, shared, out)
        out.mkdir(parents=True, exist_ok=True)
        stage = Stage(recording, edges, nodes, changes, on_message)
        stage.run()
    played = {
        name: why
        for name in recording.graph["nodes"]
        if name not in nodes and (why := why_undeclared(recording, name))
    }
    for raised in [_played(stage, name, why) for name, why in played.items()] + stage.notices:
        notice(raised)
    rerun = [name for name in nodes if name in stage.free]
    counts = stage.compared, stage.difference, stage.sent
    return Outcome(*counts, rerun, stage.cut_short, [*played])


def recompute(recording: Recording, names: Iterable[str], listener: Listener) -> Outcome:
    """Replay those of the named nodes that are ours. No user's code is run, declared or not."""
    described = recording.graph["nodes"]
    with tempfile.TemporaryDirectory() as out:
        nodes = {
            name: make_node(recording, name, kind, None, {}, Path(out))
            for name in names
            if is_ours(described[name]["class"]) and (kind := class_to_run(recording, name))
        }
        stage = Stage(recording, make_edges(recording, None, nodes), nodes, {}, listener)
        stage.run()
    return Outcome(stage.compared, stage.difference, stage.sent, [], stage.cut_short)


def _shared(
    changes: Mapping[str, Mapping[str, Any]], nodes: dict[str, Node], edges: dict[str, Edge]
) -> dict[str, dict[str, Any]]:
    """A parameter that the nodes of a stream agree on, such as `fps`, changes in all of them."""
    plan = Plan({name: Placed(node, name) for name, node in nodes.items()}, [*edges.values()])
    spread = {name: dict(changed) for name, changed in changes.items()}
    for name, changed in changes.items():
        for key, value in changed.items():
            for stream in streams(plan, key):
                for other in stream if name in stream else ():
                    spread.setdefault(other, {}).setdefault(key, value)
    return spread


def _played(stage: "Stage", name: str, why: str) -> Notice:
    text = "It may touch the world, so it was not run, and what it sent live was used."
    if any(e.target.node == name and e.source.node in stage.free for e in stage.edges.values()):
        text += " The changed parameters therefore have no effect through it."
    if lacking := stage.lacking[name]:
        text += (
            f" The recording lacks {lacking} of its messages (Ranvier 0.1 kept none with over 64 "
            "KiB of arrays), so the nodes that need them stop at the first."
        )
    return Notice(f"{text} {why}", name)


class Stage:
    """Takes the nodes through their logs in the order of time, and holds messages between them."""

    def __init__(
        self,
        recording: Recording,
        edges: dict[str, Edge],
        nodes: dict[str, Node],
        changes: Mapping[str, Mapping[str, Any]],
        listener: Listener | None,
    ) -> None:
        self.recording = recording
        self.edges = edges
        self.compared = 0
        self.difference: Difference | None = None
        self.sent = Counter[str]()
        self.cut_short: list[str] = []
        self.lacking = Counter[str]()
        """How many messages of each node that is not run were not kept whole."""
        self.notices: list[Notice] = []
        self.unsettled: set[str] = set()
        inner = Plan({}, [edge for edge in edges.values() if edge.target.node in nodes])
        self.free = inner.downstream(changes, with_feedback=True)
        self.running: dict[str, NodePlayer] = {
            name: FreePlayer(self, name, node, changes.get(name, {}))
            if name in self.free
            else ExactPlayer(self, name, node)
            for name, node in nodes.items()
        }
        self._players = {
            n: self.running.get(n) or Player(self, n) for n in recording.graph["nodes"]
        }
        self._listener = listener
        self._held: dict[tuple[str, str, int], tuple[Stamp, Sealed]] = {}
        self._wanted = Counter(
            (*edges[cause[0]].source, cause[1])
            for name in nodes
            for event in recording._events(name)
            if isinstance(event, events.Handled)
            for cause in event.causes
            if cause and not self.is_direct(cause[0])
        )
        self._threads: int | None = None
        self._pools = ThreadpoolController()
        self._limits = contextlib.ExitStack()

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.restore_threads)
            for player in self.running.values():
                stack.callback(player.retire)
            self._run()

    def _run(self) -> None:
        while pending := [
            (p.upcoming.turn.time, n) for n, p in self._players.items() if p.upcoming
        ]:
            self._players[min(pending)[1]].advance()
            if self.unsettled:
                self._settle(self.free)
        # What was killed never flushed, and may have results to give yet.
        survivors = {name for name, player in self.running.items() if player.runner}
        for name, edge in self.edges.items():
            if edge.target.node in survivors:
                inbox = self.running[edge.target.node].inboxes[name]
                sender = self.running[edge.source.node] if edge.source.node in survivors else None
                if not (sender and sender.runner):
                    inbox.sender_ended = True
                elif not self.is_direct(name):
                    sender.runner.add_outlet(LocalOutlet(inbox), is_new_edge=False)
        self._settle(survivors)

    def new_runner(self, name: str, node: Node, lock: threading.Lock) -> Runner:
        runner = make_runner(name, node, lock, self.recording.graph["nodes"][name]["split"])
        for key, edge in self.edges.items():
            if edge.source.node == name and self.is_direct(key):
                runner.add_outlet(LocalOutlet(self.running[edge.target.node].inboxes[key]))
        return runner

    def is_direct(self, edge: str) -> bool:
        return {self.edges[edge].source.node, self.edges[edge].target.node} <= self.free

    def is_awaited(self, name: str, runner: Runner | None) -> bool:
        """Whether some node went on to handle the next message of one of this runner's outputs."""
        serials = runner.serials if runner else {}
        return any((name, port, serial) in self._wanted for port, serial in serials.items())

    def play(self, name: str, sent: events.Sent) -> None:
        if sent.value is None:
            self.lacking[name] += 1
            self._wanted.pop((name, sent.port, sent.serial), None)
        else:
            self.publish(name, sent.port, sent.stamp, RecordedMessage(self, sent))

    def publish(self, name: str, port: str, stamp: Stamp, message: Sealed) -> None:
        self.sent[f"{name}.{port}"] += 1
        if (name, port, message.serial) in self._wanted:
            self._held[name, port, message.serial] = stamp, message
        if self._listener:
            self._listener(f"{name}.{port}", stamp, message.unpack())

    def fetch(self, edge: str, serial: int) -> tuple[Stamp, Sealed] | None:
        """A message that the live run delivered. Its sender is run ahead if need be."""
        source = self.edges[edge].source
        if serial < 0:
            initial: Parcel = pack(self.edges[edge].initial[0]).frozen()
            return Stamp(source.node, -1, self.recording.start_time, sender=source.node), initial
        key, sender = (*source, serial), self._players[source.node]
        while key not in self._held:
            if sender.upcoming is None or sender.is_playing or key not in self._wanted:
                return None
            sender.advance(is_needed=True)
        self._wanted[key] -= 1
        if self._wanted[key]:
            return self._held[key]
        del self._wanted[key]
        return self._held.pop(key)

    def differ(self, time: float, node: str, stamp: Stamp | None, what: str) -> None:
        if self.difference is None:
            self.difference = Difference(time - self.recording.start_time, node, stamp, what)

    def use_threads(self, name: str) -> None:
        """Sums that are split among threads round differently, so use as many as the node had."""
        threads = self.recording.graph["nodes"][name]["threads"]
        if threads == self._threads or self.recording.graph["engine"] == "inline":
            return
        self.restore_threads()
        self._threads = threads
        self._limits.enter_context(self._pools.limit(limits=threads))
        if torch := sys.modules.get("torch"):
            self._limits.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)

    def note_libraries(self) -> None:
        """A `setup()` may have loaded more of them."""
        self.restore_threads()
        self._pools = ThreadpoolController()

    def restore_threads(self) -> None:
        self._limits.close()
        self._threads = None

    def _settle(self, names: set[str]) -> None:
        players = [player for name, player in self.running.items() if name in names]
        while sum(player.settle() for player in players):
            pass
        self.unsettled.clear()
