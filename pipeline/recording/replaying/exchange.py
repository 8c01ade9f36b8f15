"""What a replay's players share: the messages between them, and what they have found."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

from threadpoolctl import ThreadpoolController

from ...base.notices import Notice
from ...base.stamp import Stamp
from ...codec.parcel import Parcel, pack
from ...model.plan import Edge, Plan
from ...runtime.inbox import Inbox, Sealed
from ...runtime.runner import Runner
from .. import events
from ..reader import Recording
from .comparison import Difference

Listener = Callable[[str, Stamp, Any], object]


class Exchange:
    """Holds each message of a replay until all who handled it in the live run have had it."""

    def __init__(
        self,
        recording: Recording,
        edges: dict[str, Edge],
        nodes: Collection[str],
        changed: Iterable[str],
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
        self.is_settled = True
        """False while messages may wait in `inboxes`."""
        self.inboxes = {n: Inbox(edge) for n, edge in edges.items() if edge.target.node in nodes}
        inner = Plan({}, [inbox.edge for inbox in self.inboxes.values()])
        self.free = inner.downstream(changed, with_feedback=True)
        """The nodes that a changed parameter can reach."""
        self.run_ahead: dict[str, Callable[[], bool]] = {}
        """By node, its player's method of that name."""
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

    def is_direct(self, edge: str) -> bool:
        return {self.edges[edge].source.node, self.edges[edge].target.node} <= self.free

    def is_awaited(self, name: str, runner: Runner | None) -> bool:
        """Whether some node went on to handle the next message of one of this runner's outputs."""
        serials = runner.outputs.serials if runner else {}
        return any((name, port, serial) in self._wanted for port, serial in serials.items())

    def play(self, name: str, sent: events.Sent) -> None:
        if sent.value is None:
            self.lacking[name] += 1
            self._wanted.pop((name, sent.port, sent.serial), None)
        else:
            message = RecordedMessage(sent.serial, sent.value, self.recording)
            self.publish(name, sent.port, sent.stamp, message)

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
        key = *source, serial
        while key not in self._held:
            if key not in self._wanted or not self.run_ahead[source.node]():
                return None
        self._wanted[key] -= 1
        if self._wanted[key]:
            return self._held[key]
        del self._wanted[key]
        return self._held.pop(key)

    def use_threads(self, name: str) -> None:
        """Sums that are split among threads round differently, so use as many as the node had."""
        graph = self.recording.graph
        is_inline = graph["engine"] == "inline"  # its nodes had the launching process's threads
        threads = graph.get("torch_threads") if is_inline else graph["nodes"][name]["threads"]
        if threads == self._threads:
            return
        self.restore_threads()
        self._threads = threads
        if not is_inline:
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


@dataclass
class RecordedMessage:
    """A message that is read from the disk only when a node takes it."""

    serial: int
    value: events.Value
    recording: Recording

    def unpack(self) -> Any:
        return pack(self.recording._open(self.value)).frozen().unpack()

    def discard(self) -> None:
        """It holds nothing."""
