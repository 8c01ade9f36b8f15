"""Taking one node through its log."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...base.errors import NodeError
from ...base.stamp import Stamp
from ...codec.parcel import Parcel, pack
from ...codec.plain import from_plain
from ...codec.type_names import is_ours
from ...model.handlers import OnMessage
from ...model.node import Node
from ...model.replicas import BATCHES
from ...runtime.inbox import Inbox
from ...runtime.observer import Observer
from ...runtime.reports import Failure
from ...runtime.runner import Runner
from .. import events, version1
from .comparison import describe

if TYPE_CHECKING:
    from .rerun import Stage


@dataclass
class Born:
    time: float
    life: int


@dataclass
class Step:
    """One turn of a node, and what came of it in the live run."""

    turn: events.Turn | events.Sent | Born
    minted: deque[Stamp] = field(default_factory=deque)
    sent: deque[events.Sent] = field(default_factory=deque)
    has_failed: bool = False
    is_cut_off: bool = False
    """Whether the process died during this turn or soon after, so that `sent` may lack some."""


def _steps(stage: Stage, name: str) -> Iterator[Step]:
    for life, log in stage.recording._lives(name):
        first = next(events.read_log(log), None)
        step = Step(Born(first.time if first else 0.0, life))
        for event in stage.recording._read_log(log):
            if isinstance(event, events.Minted):
                step.minted.append(event.stamp)
            elif isinstance(event, events.Sent):
                step.sent.append(event)
            elif isinstance(event, events.Failed):
                step.has_failed = True
            elif isinstance(event, events.Turn):
                yield step
                step = Step(event)
        step.is_cut_off = not step.has_failed and not isinstance(step.turn, events.Ended)
        yield step


class Player:
    """Plays what a node sent, without running it."""

    def __init__(self, stage: Stage, name: str, steps: Iterator[Step] | None = None) -> None:
        self.name = name
        self.is_playing = False
        self._stage = stage
        sent = (e for e in stage.recording._events(name) if isinstance(e, events.Sent))
        self._steps = steps or map(Step, sent)
        self.upcoming = next(self._steps, None)

    def advance(self, is_needed: bool = False) -> None:
        """Take the next step. `is_needed` says that another node waits for what it sends."""
        assert self.upcoming is not None
        step, self.upcoming = self.upcoming, next(self._steps, None)
        self.is_playing = True
        try:
            self._play(step, is_needed)
        finally:
            self.is_playing = False

    def _play(self, step: Step, is_needed: bool) -> None:
        assert isinstance(step.turn, events.Sent)
        self._stage.play(self.name, step.turn)


class NodePlayer(Player, Observer):
    """Runs a node's code."""

    def __init__(self, stage: Stage, name: str, node: Node, fixed: Mapping[str, Any]) -> None:
        super().__init__(stage, name, _steps(stage, name))
        self.inboxes = {n: Inbox(e) for n, e in stage.edges.items() if e.target.node == name}
        self.runner: Runner | None = None
        self._node = node
        self._fixed = fixed
        self._step = Step(Born(0.0, 0))

    def settle(self) -> bool:
        """Handle what waits in the inboxes, as an engine would. False if there was nothing."""
        worked = False
        if self.runner:
            self._stage.use_threads(self.name)
            try:
                while not self.runner.ended and self.runner.step(with_timers=False):
                    worked = True
            except Exception as error:
                raise self._blamed(error) from error
        return worked

    def retire(self) -> None:
        if runner := self.runner:
            self.runner = None
            runner.tear_down()

    def minted(self, stamp: Stamp) -> Stamp:
        return self._step.minted.popleft() if self._step.minted else stamp

    def sending(self, port: str, stamp: Stamp, parcel: Parcel) -> bool:
        self._stage.publish(self.name, port, stamp, parcel.frozen())
        return True

    def _be_born(self, life: int, muted: Container[str] = ()) -> None:
        self.retire()
        lock = threading.Lock()
        lock.acquire()
        self.runner = self._stage.new_runner(self.name, self._node, lock)
        self.runner.journal = self
        self.runner.notices.announce = self._stage.notices.append
        for inbox in self.inboxes.values():
            self.runner.add_inbox(inbox)
        self.runner.begin_life(life)
        self.runner.muted = muted
        self.runner.setup(len(self._stage.edges) * 1024)
        self.runner.muted = ()
        self._stage.note_libraries()

    def _change(self, recorded: dict[str, Any]) -> None:
        assert self.runner is not None
        is_users = not is_ours(type(self._node).__module__)
        kept = {k: from_plain(v, is_users) for k, v in recorded.items() if k not in self._fixed}
        self.runner.set(kept)

    def _blamed(self, error: Exception) -> NodeError:
        return error if isinstance(error, NodeError) else Failure.of(self.name, error).as_error()


class ExactPlayer(NodePlayer):
    """Gives a node the very calls of the live run, and compares what it sends."""

    def __init__(self, stage: Stage, name: str, node: Node) -> None:
        super().__init__(stage, name, node, {})
        self._is_comparing = False
        self._recorded_ports = stage.recording.graph["nodes"][name]["outputs"]

    def sending(self, port: str, stamp: Stamp, parcel: Parcel) -> bool:
        # An output that the class has gained since the run has nothing to be compared with.
        if self._is_comparing and (port in self._recorded_ports or port == BATCHES):
            self._compare(port, stamp, parcel)
        return super().sending(port, stamp, parcel)

    def _play(self, step: Step, is_needed: bool) -> None:
        turn = step.turn
        # The last call may be what killed the process, and would kill this one too.
        is_suspect = step.is_cut_off and isinstance(turn, events.Handled | events.Ticked)
        if is_suspect and not (is_needed or self._stage.is_awaited(self.name, self.runner)):
            return
        values = self._gather(turn) if isinstance(turn, events.Handled) else []
        if values is None:
            self.upcoming = None
            return
        self._step, self._is_comparing = step, True
        self._stage.use_threads(self.name)
        try:
            self._take_turn(turn, values)
        except Exception as error:
            if not step.has_failed:
                raise self._blamed(error) from error
        finally:
            self._is_comparing = False
        for missing in step.sent:
            self._differ(missing.stamp, f"it sent nothing on {missing.port}, where it had before")
        if step.has_failed:
            self.retire()

    def _gather(self, turn: events.Handled) -> list[Any] | None:
        values = []
        for cause in turn.causes:
            message = cause and self._stage.fetch(*cause)
            if cause and not message:
                self._stage.cut_short.append(self.name)
                return None
            values.append(message[1].unpack() if message else None)
        return values

    def _take_turn(self, turn: object, values: list[Any]) -> None:
        runner = self.runner
        if isinstance(turn, Born):
            # A restarted node's setup() may not publish over what it had retained.
            published = {sent.port for sent in self._step.sent} if turn.life else None
            outputs = self._node._layout.outputs.items()
            retained = {name for name, port in outputs if port._retain}
            self._be_born(turn.life, () if published is None else retained - published)
        elif runner is None:
            return
        elif isinstance(turn, events.Handled):
            runner.handle(turn.stamp, getattr(runner.node, turn.method), *values)
            runner.forget_questions()
        elif isinstance(turn, events.Ticked):
            runner.timers[turn.timer].fire(turn.acquired)
        elif isinstance(turn, events.Changed):
            self._change(turn.parameters)
        elif isinstance(turn, events.Restored):
            runner.call(runner.node.restore, self._stage.recording._open(turn.state))
        elif isinstance(turn, events.Flushed):
            runner.finishing = True
            runner.call(runner.node.flush)
        else:
            self.retire()

    def _compare(self, port: str, stamp: Stamp, parcel: Parcel) -> None:
        step = self._step
        if not step.sent:
            if not (step.is_cut_off or step.has_failed):
                self._differ(stamp, f"it sent a message on {port} that it had not sent before")
            return
        recorded = step.sent.popleft()
        self._stage.compared += 1
        if recorded.port != port:
            self._differ(stamp, f"it sent on {port}, where it had sent on {recorded.port}")
        elif recorded.stamp[:2] != stamp[:2]:
            self._differ(stamp, f"{port} had the stamp {recorded.stamp[:2]} before")
        elif self._is_first() and not self._is_same(recorded, parcel):
            if recorded.value is None:
                self._differ(stamp, f"{port} differs (only a digest of this large one was kept)")
            else:
                before = self._stage.recording._open(recorded.value)
                self._differ(stamp, describe(port, before, parcel.unpack()))

    def _is_same(self, sent: events.Sent, parcel: Parcel) -> bool:
        recording = self._stage.recording
        if sent.digest is None and sent.value:  # its node was declared only after the run
            return events.digest_of(pack(recording._open(sent.value))) == events.digest_of(parcel)
        if recording._is_version_1:
            return any(sent.digest == digest for digest in version1.digests_of(parcel))
        return sent.digest == events.digest_of(parcel)

    def _is_first(self) -> bool:
        return self._stage.difference is None

    def _differ(self, stamp: Stamp, what: str) -> None:
        self._stage.differ(self._step.turn.time, self.name, stamp, what)


class FreePlayer(NodePlayer):
    """For a node that a changed parameter can reach, and whose log thus no longer holds in full.

    It gets its timers, and the messages of unchanged nodes, as it did in the live run. What other
    such nodes send reaches it at once.
    """

    def _play(self, step: Step, is_needed: bool) -> None:
        turn, runner = step.turn, self.runner
        self._stage.use_threads(self.name)
        try:
            if runner is None:
                self._step = step
                self._be_born(0)
            elif runner.ended:
                self.upcoming = None
            elif isinstance(turn, events.Handled):
                self._deliver(turn, runner)
            elif isinstance(turn, events.Ticked):
                runner.timers[turn.timer].fire(turn.acquired)
            elif isinstance(turn, events.Changed):
                self._change(turn.parameters)
        except Exception as error:
            raise self._blamed(error) from error
        self._step = Step(turn)
        self._stage.unsettled.add(self.name)

    def _deliver(self, turn: events.Handled, runner: Runner) -> None:
        for edge, serial in filter(None, turn.causes):
            if self._stage.is_direct(edge):
                continue
            if message := self._stage.fetch(edge, serial):
                self.inboxes[edge].put(*message)
            elif self._stage.lacking[self._stage.edges[edge].source.node]:
                self._stage.cut_short.append(self.name)
                self.upcoming = None
                return
        for cue in runner.node._layout.handlers[turn.method]:
            if isinstance(cue, OnMessage) and len(cue.ports) == len(turn.causes):
                pairs = zip(cue.ports, turn.causes, strict=True)
                silent = {port._name for port, cause in pairs if cause is None}
                for name, inbox in self.inboxes.items():
                    if inbox.edge.target.port in silent and not self._stage.is_direct(name):
                        inbox.mark(turn.stamp)


class RecordedMessage:
    """Read from the disk only when a node takes it."""

    def __init__(self, stage: Stage, sent: events.Sent) -> None:
        assert sent.value is not None
        self.serial = sent.serial
        self._value = sent.value
        self._recording = stage.recording

    def unpack(self) -> Any:
        return pack(self._recording._open(self._value)).frozen().unpack()

    def discard(self) -> None:
        """It holds nothing."""
