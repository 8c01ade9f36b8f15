"""One node at work: whose turn it is, the stamp in hand, and the node's start and end."""

import copy
import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Container
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..base.errors import GraphError, PayloadError
from ..base.interlock import Interlock
from ..base.notices import NodeNotices, current_notices
from ..base.stamp import CLOCK, Stamp, now
from ..codec.parcel import Array, Blank, Parcel, buffer_size, pack
from ..model.handlers import OnMessage, OnTimer
from ..model.node import Node
from ..stats.metrics import NodeStats
from .answers import Answers
from .inbox import Inbox
from .join import Join, Side
from .observer import Observer
from .opaque import Opaque
from .outlet import Outlet
from .reports import Snapshot
from .saved_state import SavedState
from .tasks import EdgeTask, JoinTask, Task, TimerTask

_SERIAL_BITS = 40
JOIN_SLACK = 64
"""Messages that wait in a join beyond those that the queues upstream can account for."""
LONG_HANDLER = 0.008
_WARY_CALLS = 16
"""For how many calls after a long one, or after the start, the next is expected to be long."""


class Runner:
    """Whoever calls it holds `lock`, which it lets go of while the node's own code runs."""

    def __init__(self, name: str, node: Node, lock: threading.Lock) -> None:
        self.name = name
        self._original = node
        self._start_afresh()
        self.stats = NodeStats()
        self.notices = NodeNotices(name)
        self.interlock = Interlock()
        """Shared by the nodes of a worker."""
        self.fail_run: Callable[[Exception], object] = lambda error: None
        """Fails the run at once and for good, from any thread, even while a handler hangs."""
        self.save: Callable[[], None] = lambda: None
        """From a handler: return once a restart can no longer go back behind the present state."""
        self.life = 0
        self.restarts = 0
        """How many are allowed."""
        self.is_down = False
        self.has_published = False
        """Whether a retained output has sent since the last snapshot."""
        self.changes: dict[str, Any] = {}
        self.is_live = False
        self.finishing = False
        self.ended = False
        self.busy_since: float | None = None
        self.busy_in: Callable[..., Any] | None = None
        self.alarms: queue.SimpleQueue[None] | None = None
        """Told of each call that may be long."""
        self._wary_calls = _WARY_CALLS
        self.journal: Observer | None = None
        self.serials = dict.fromkeys(node._layout.outputs, 0)
        """The serial of each output's next message."""
        self._lock = lock
        self._thread: int | None = None
        self._inboxes: list[Inbox] = []
        self._forward: list[Inbox] = []
        self._outlets: dict[str, list[Outlet]] = {port: [] for port in node._layout.outputs}
        self._distant: dict[str, list[Outlet]] = {}
        """By port, the edges to nodes in other processes."""
        self._blocking: list[Outlet] = []
        self._retained: dict[str, tuple[Stamp, Parcel]] = {}
        self._retaining = {name for name, port in node._layout.outputs.items() if port._retain}
        self._has_buffers = False
        self.muted: Container[str] = ()
        self._joins: dict[OnMessage, Join] = {}

    def _start_afresh(self) -> None:
        self.node = copy.copy(self._original)
        vars(self.node)["_runner"] = self
        self.resources = ExitStack()
        self.timers: list[TimerTask] = []
        self._feedback: list[EdgeTask] = []
        self._turns: deque[Task] = deque()
        self._answers: dict[str, Answers] = {}
        self._stamp: Stamp | None = None
        self._tick_time: float | None = None
        self._minted = 0

    def add_inbox(self, inbox: Inbox) -> None:
        self._inboxes.append(inbox)
        inbox.keeps_retained = inbox.edge.is_retained and self.restarts > 0
        if not inbox.edge.feedback:
            self._forward.append(inbox)

    def ends_of_edges(self) -> list[Inbox | Outlet]:
        return [*self._inboxes, *(end for ends in self._outlets.values() for end in ends)]

    def add_outlet(self, outlet: Outlet, is_new_edge: bool = True) -> None:
        port = outlet.edge.source.port
        self._outlets[port].append(outlet)
        if outlet.is_heralded:
            self._distant.setdefault(port, []).append(outlet)
        if outlet.pushes_back:
            self._blocking.append(outlet)
        if is_new_edge:
            for value in outlet.edge.initial:
                outlet.send(Stamp(self.name, -1, now(), sender=self.name), pack(value))
            self.send_retained(outlet)
        if self.ended:
            outlet.end()

    def send_retained(self, outlet: Outlet) -> None:
        if retained := self._retained.get(outlet.edge.source.port):
            outlet.send(*retained)

    def inherit_retained(self, snapshot: Snapshot) -> None:
        self._retained |= snapshot.retained.open()

    def begin_life(self, life: int) -> None:
        """`life` counts the restarts so far."""
        self.life = life
        self.serials = dict.fromkeys(self.serials, life << _SERIAL_BITS)
        if self.journal:
            self.journal.begin_life()

    def setup(self, capacity_upstream: int = 0) -> None:
        self._thread = threading.get_ident()
        self.call(self.node.setup)
        self.is_live = self.node.is_live()
        for method, cues in self.node._layout.handlers.items():
            for cue in cues:
                if isinstance(cue, OnTimer):
                    self.timers.append(TimerTask(self, method, cue))
                    self._turns.append(self.timers[-1])
                elif len(cue.ports) > 1:
                    sides = [self._side(port._name) for port in cue.ports]
                    join = Join(sides, cue.within, capacity_upstream + JOIN_SLACK)
                    self._turns.append(JoinTask(self, method, self._joins.setdefault(cue, join)))
                else:
                    for inbox in self._inboxes_of(cue.ports[0]._name):
                        tasks = self._feedback if inbox.edge.feedback else self._turns
                        tasks.append(EdgeTask(self, method, inbox))
        self._stamp = None
        self.stats.state = "running"

    def take_snapshot(self, last: Snapshot | None, in_handler: bool = False) -> Snapshot:
        states: list[SavedState] = []
        if in_handler:
            self._save_state(states, last.state if last else None)
        else:
            self.call(self._save_state, states, last.state if last else None)
        self.has_published = False
        return Snapshot(states[0], self._minted, Opaque(dict(self._retained)))

    def _save_state(self, states: list[SavedState], last: SavedState | None) -> None:
        parcel = pack(self.node.snapshot())
        if parcel.on_device:
            raise PayloadError(f"{self.name}.snapshot() holds a CUDA array; copy it to the host")
        states.append(SavedState.of(parcel, last))

    def suspend(self) -> None:
        """After a failure, tear the node down but leave its edges open."""
        self._set_down(True)
        self.stats.state = "restarting"
        try:
            self.tear_down()
        finally:
            self._start_afresh()

    def revive(self, life: int, snapshot: Snapshot | None, capacity_upstream: int) -> None:
        self.begin_life(life)
        # What setup() publishes is older than what the receivers have had since.
        self.muted = set(self._retained)
        try:
            self.setup(capacity_upstream)
        finally:
            self.muted = ()
        if self.changes:
            self.set(self.changes)
        if snapshot:
            self._minted = snapshot.minted
            state = snapshot.state.as_parcel()
            if state.tree is not None:
                if self.journal:
                    self.journal.restoring(state)
                self.call(self.node.restore, state.unpack())
        self._stamp = None
        self._set_down(False)
        for inbox in self._inboxes:
            inbox.offer_retained_again()

    def _set_down(self, is_down: bool) -> None:
        self.is_down = is_down
        for inbox in self._inboxes:
            inbox.is_down = is_down

    def step(self, with_timers: bool = True) -> bool:
        """Handle waiting feedback, then one message or tick. False if there was nothing to do."""
        for inbox in self._inboxes:
            if inbox.overflowed:
                raise GraphError(
                    f"the feedback queue {inbox.edge.name} is full, and feedback cannot wait; "
                    f"use a Queue larger than {inbox.edge.policy.size}, or Latest()"
                )
        worked = False
        for task in self._feedback:
            for _ in range(len(task.inbox.queue)):
                if not self._may_run() or self._is_held(task):
                    break
                worked |= task.run()
        if self._may_run():
            if self._answers and (due := self._due_answers()):
                return due.settle() or worked
            for _ in range(len(self._turns)):
                turn = self._turns[0]
                self._turns.rotate(-1)
                if isinstance(turn, TimerTask):
                    # One that is always due would keep the node from ever ending.
                    skipped = not with_timers or self._has_drained()
                else:
                    skipped = bool(self._answers) and self._is_held(turn)
                if not skipped and turn.run():
                    return True
            if self._has_drained():
                self.finishing = True
        if self.finishing:
            if self.journal:
                self.journal.flushing()
            self.call(self.node.flush)
            self.end("ended")
            return True
        return worked

    def next_due(self) -> float:
        """When a timer will next have work, if nothing arrives before."""
        if not self.timers or not self._may_run() or self._due_answers():
            return math.inf
        return min(timer.due for timer in self.timers)

    def set(self, changes: dict[str, Any]) -> None:
        self.node._set(self.name, changes)
        self.changes = self.changes | changes
        if self.journal:
            self.journal.changed(changes)

    def stop(self) -> None:
        if not self._forward:
            self.finishing = True

    def end(self, reason: str) -> None:
        """Close every edge, dropping what waits for this reason, and tear the node down."""
        if self.ended:
            return
        self.ended = True
        for inbox in self._inboxes:
            inbox.refuse(reason)
        self._set_down(False)
        for join in self._joins.values():
            join.drop_all("unmatched" if reason == "ended" else reason)
        for outlets in self._outlets.values():
            for outlet in outlets:
                outlet.end()
        if self.stats.state != "failed":
            self.stats.state = "ended"
        if self.journal:
            self.journal.ending(self._retained)
        self.tear_down()

    def tear_down(self) -> None:
        if self._thread is not None:
            self._thread = None
            try:
                for timer in self.timers:
                    self.call(timer.close)
            finally:
                self.call(self.teardown)

    def teardown(self) -> None:
        try:
            self.node.teardown()
        finally:
            self.resources.close()

    def finish(self) -> None:
        self.finishing = True

    def call(self, function: Callable[..., Any], *arguments: Any) -> float:
        """Run the node's own code, and return how many seconds it took."""
        self.busy_in = function
        self.busy_since = began = now()
        if self._wary_calls and self.alarms:
            self._wary_calls -= 1
            self.alarms.put(None)
        outer = current_notices.set(self.notices)
        self._lock.release()
        try:
            function(*arguments)
        finally:
            current_notices.reset(outer)
            self._lock.acquire()
            self.busy_since = None
        seconds = now() - began
        if seconds > LONG_HANDLER:
            self._wary_calls = _WARY_CALLS
        return seconds

    def busy_with(self) -> tuple[str, float] | None:
        """The method that is running, and for how many seconds. Safe from any thread."""
        if (began := self.busy_since) is None:
            return None
        owner, name = getattr(self.busy_in, "__self__", None), getattr(self.busy_in, "__name__", "")
        if isinstance(owner, TimerTask):
            name = owner.method
        return "snapshot" if name == "_save_state" else name, now() - began

    def handle(self, stamp: Stamp, handler: Callable[..., Any], *values: Any) -> None:
        self._stamp, self._tick_time = stamp, None
        seconds = self.call(handler, *values)
        self.stats.latency.add(now() - stamp.time)
        self.stats.busy.add(seconds)

    def tick(self, acquired: float | None, handler: Callable[[], Any]) -> None:
        # Minted on first use, so that a tick which sends nothing leaves no gap in the numbers.
        self._stamp, self._tick_time = None, acquired
        seconds = self.call(handler)
        if self._stamp is not None:
            self.stats.latency.add(now() - self._stamp.time)
        self.stats.busy.add(seconds)
        self._tick_time = None

    def stamp_in_hand(self) -> Stamp:
        if self._stamp is None:
            self._stamp = self.mint(self._tick_time)
        return self._stamp

    def mint(self, time: float | None) -> Stamp:
        acquired = now() if time is None else float(time)
        fields = self.name, self._minted, acquired, CLOCK, self.life, self.name
        stamp = tuple.__new__(Stamp, fields)
        self._minted += 1
        return self.journal.minted(stamp) if self.journal else stamp

    def buffer(self, port: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        self._check_caller(port)
        size = buffer_size(shape, dtype)
        self._has_buffers = True
        for outlet in self._distant.get(port, ()):
            with self._lock:
                if blank := outlet.lease(size):
                    return blank.as_array(shape, dtype)
        return Blank(np.empty(size, np.uint8)).as_array(shape, dtype)

    def send(self, port: str, value: object, stamp: Stamp | None) -> None:
        if port in self._distant and not self.journal:
            with self._lock:
                for outlet in self._distant[port]:
                    outlet.herald()
        stamp = self._outgoing(port, stamp)
        parcel = pack(value)
        if self._has_buffers:
            parcel.seal()
        if port in self.muted:
            return
        parcel.serial = self.serials[port]
        self.serials[port] += 1
        if self.journal and not self.journal.sending(port, stamp, parcel):
            self.drop(port, "unrecorded", 1)
            return
        with self._lock:
            for outlet in self._outlets[port]:
                outlet.send(stamp, parcel, not self.is_live)
            if port in self._retaining:
                self._retained[port] = stamp, parcel.frozen()
                self.has_published = True

    def has_room(self, port: str) -> bool:
        """Whether a live source could send on this output now without an overrun."""
        with self._lock:
            return not any(o.pushes_back and o.is_full() for o in self._outlets[port])

    def mark(self, port: str, stamp: Stamp | None) -> None:
        stamp = self._outgoing(port, stamp)
        with self._lock:
            for outlet in self._outlets[port]:
                outlet.mark(stamp)

    def drop(self, port: str, reason: str, count: int) -> None:
        with self._lock:
            for outlet in self._outlets[port]:
                outlet.counts.sent += count
                outlet.counts.reasons[reason] += count

    def dropped_before(self, port: str) -> int:
        return sum(inbox.counts.dropped for inbox in self._inboxes_of(port))

    def expect(self, port: str, lag: int) -> None:
        if port not in self._answers:
            edges = [t for t in (*self._feedback, *self._turns) if isinstance(t, EdgeTask)]
            tasks = [task for task in edges if task.inbox.edge.target.port == port]
            if len(tasks) != 1:
                raise GraphError(f"expect() needs {self.name}.{port} to have one edge and no join")
            self._answers[port] = Answers(tasks[0], self._forward)
        if lag < 1:
            raise GraphError(f"expect() needs a lag of at least 1, not {lag}")
        stamp = self.stamp_in_hand()
        self._answers[port].asked.append((stamp, stamp.seq + lag))

    def forget_questions(self) -> None:
        for answers in self._answers.values():
            answers.asked.clear()

    def _outgoing(self, port: str, stamp: Stamp | None) -> Stamp:
        if threading.get_ident() != self._thread:
            self._check_caller(port)
        origin, seq, time, clock, restarts, _ = stamp or self._stamp or self.stamp_in_hand()
        return tuple.__new__(Stamp, (origin, int(seq), float(time), clock, restarts, self.name))

    def _check_caller(self, port: str) -> None:
        if self._thread is None:
            raise GraphError(f"{self.name}.{port} has ended; send from flush(), not teardown()")
        if threading.get_ident() != self._thread:
            raise GraphError(
                f"{self.name}.{port} was used from another thread; put the value in a "
                "queue.Queue, and send it from an @every method"
            )

    def _inboxes_of(self, port: str) -> list[Inbox]:
        return [inbox for inbox in self._inboxes if inbox.edge.target.port == port]

    def _side(self, port: str) -> Side:
        inbox = next(iter(self._inboxes_of(port)), None)
        return Side(inbox, self.node._layout.inputs[port]._optional)

    def _has_drained(self) -> bool:
        for inbox in self._forward:
            if not inbox.exhausted:
                return False
        return bool(self._forward)

    def _may_run(self) -> bool:
        if not self.is_live:
            for outlet in self._blocking:
                if outlet.is_full() and not outlet.sheds():
                    return False
        return not self.finishing

    def _due_answers(self) -> Answers | None:
        for answers in self._answers.values():
            if answers.is_due():
                return answers
        return None

    def _is_held(self, task: Task) -> bool:
        for answers in self._answers.values():
            if answers.task is task:
                return answers.holds_next()
        return False
