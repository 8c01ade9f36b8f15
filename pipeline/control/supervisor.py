"""Watching a run's workers until they end, and restarting the nodes that may be restarted."""

import concurrent.futures
import contextlib
import dataclasses
import heapq
import itertools
import logging
import math
import queue
import threading
from collections.abc import Callable, Iterable, Set
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..base.errors import GraphError, NodeError, RanvierError
from ..base.notices import Notice, warn
from ..base.stamp import now
from ..engines.handle import Handle, in_thread
from ..model.plan import Endpoint, Plan
from ..runtime import signals, worker
from ..runtime.reports import Failure, News
from ..runtime.tap import Tap
from ..stats.metrics import Stats
from .draining import DRAIN_TIMEOUT, Drain, is_device
from .process_group import Crew
from .stats_collector import Ledger

if TYPE_CHECKING:
    from ..recording.recorder import Recorder

_DRAIN_PULSE = 1.0
_ABORT_TIMEOUT = 3.0
_REPORT_TIMEOUT = 5.0
_BROKEN_EDGE_PATIENCE = 8.0
_RETRY_PAUSE = 0.5
"""Between two tries when a restart itself fails, as it does while a cable is out."""
_DIED = "its process died (it was killed, crashed or ran out of memory)"
_LOST = "its process on another host died, or that host cannot be reached"
_log = logging.getLogger("ranvier")


class Supervisor:
    """Stops the graph when a node fails for good, and releases the workers when all have ended.

    Its private methods run on its own thread.
    """

    def __init__(self, plan: Plan, crew: Crew, recorder: "Recorder | None") -> None:
        self.failures: list[Failure] = []
        self.signal_name: str | None = None
        """The signal that has ended the run, in whichever process."""
        self.escalated: list[Warning] = []
        """Notices that the caller's warning filters have turned into errors."""
        self.ended = threading.Event()
        self._closing = threading.Lock()
        """Held to keep the workers from being released."""
        self._plan = plan
        self._crew = crew
        self._recorder = recorder
        self._ledger = Ledger(plan)
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._unfinished = set(crew.parts)
        self._abandoned: set[str] = set()
        self._reviving: set[str] = set()
        self._warned: set[tuple[int, str]] = set()
        self._commands: list[str] = []
        """Which of "stop" and "abort" have been given."""
        self._has_lost_a_process = False
        self._drain: Drain | None = None
        self._lives_lock = threading.Lock()
        if recorder:
            names = ", ".join(plan.nodes)
            self._when(recorder.failure, lambda told: self._fail(Failure.of(names, told.result())))
        threading.Thread(target=self._watch, name="ranvier-supervisor", daemon=True).start()

    def stop(self, timeout: float | None = None) -> None:
        """End the sources now, and the rest after `timeout` seconds or, without, as it drains."""
        self._inbox.put(lambda: self._stop(timeout))

    def interrupt(self, reason: str) -> None:
        """Stop, and fire no command that is still on its way."""
        self._crew.hold(reason, waits=False)
        self.stop()

    def cut_short(self) -> None:
        """End everything now, and fail if that costs results."""
        self._inbox.put(self._cut_short)

    def stats(self) -> Stats:
        with self._closing:
            if not self.ended.is_set():
                self._refresh()
            return self._ledger.stats(self.ended.is_set(), self._has_lost_a_process)

    def set(self, name: str, parameters: dict[str, Any]) -> None:
        """Waits for a node that is being restarted."""
        crew = self._crew
        while not self.ended.is_set() and name not in self._abandoned:
            life, handle = crew.lives[name].number, crew.handles.get(crew.part_of(name))
            answer = handle and handle.call("set", name, parameters)
            if answer and answer.exception() is None:
                if isinstance(refusal := answer.result(), Exception):
                    raise refusal
                if answer.result():
                    self._update_life(name, changes=crew.lives[name].changes | parameters)
                    if crew.lives[name].number == life:
                        return
            elif answer and (report := handle and handle.call("report")) and not report.exception():
                raise GraphError(f"cannot send '{name}' these values: {answer.exception()}")
            self.ended.wait(0.02)
        raise GraphError(f"'{name}' has ended, so its parameters cannot change")

    def note(self, raised: Notice) -> None:
        """Add a notice that comes from no node. Safe from any thread."""
        self._ledger.note(raised)
        self._inbox.put(lambda: None)

    def changes(self, name: str) -> dict[str, Any]:
        """The parameters that `set` has changed, as they are now."""
        return self._crew.lives[name].changes

    @property
    def live_sources(self) -> Set[str]:
        return self._crew.live

    @property
    def is_recorded(self) -> bool:
        return self._recorder is not None

    def process_of(self, name: str) -> str:
        return self._crew.part_of(name)

    def tap(self, source: Endpoint, tap: Tap[Any]) -> None:
        with self._closing:
            if self.ended.is_set():
                tap._end()
            else:
                self._crew.tap(source, tap)

    def _refresh(self) -> None:
        for future in concurrent.futures.wait(self._crew.tell_all("report"), _REPORT_TIMEOUT).done:
            if future.exception() is None:
                self._ledger.file(future.result())

    def _watch(self) -> None:
        try:
            for part, handle in self._crew.handles.items():
                self._listen(part, handle)
            while self._unfinished:
                self._next_job()()
                self._announce()
            if self._has_lost_a_process:
                self._refresh()  # a process that was done may have served a restarted one since
        except Exception as error:
            self.failures.append(Failure.of(", ".join(self._plan.nodes), error))
        finally:
            with self._closing:
                try:
                    self._release()
                    self._announce()
                except Exception as error:
                    self.failures.append(Failure.of(", ".join(self._plan.nodes), error))
                finally:
                    self.ended.set()

    def _announce(self) -> None:
        for raised in self._ledger.new_notices():
            if self._recorder:
                self._recorder.note(raised)
            try:
                warn(raised)
            except Warning as error:
                self.escalated.append(error)

    def _release(self) -> None:
        self._crew.close()
        if not self.failures:
            self._ledger.note_losses(self._has_lost_a_process)
        if self._recorder:
            self._recorder.finish(self._ledger.stats(True, self._has_lost_a_process), self.failures)

    def _next_job(self) -> Callable[[], object]:
        while not self._agenda or self._agenda[0][0] > now():
            wait = max(self._agenda[0][0] - now(), 0) if self._agenda else None
            with contextlib.suppress(queue.Empty):
                return self._inbox.get(timeout=wait)
        return heapq.heappop(self._agenda)[2]

    def _after(self, seconds: float, job: Callable[..., object], *arguments: Any) -> None:
        if seconds < math.inf:
            heapq.heappush(
                self._agenda, (now() + seconds, next(self._order), lambda: job(*arguments))
            )

    def _when(self, future: Future[Any], job: Callable[..., object], *arguments: Any) -> None:
        future.add_done_callback(lambda _: self._inbox.put(lambda: job(*arguments, future)))

    def _stop(self, timeout: float | None) -> None:
        self._command("stop")
        if timeout is not None:
            self._after(timeout, self._abort)
        elif self._drain is None:
            self._drain = Drain(self._plan)
            self._after(_DRAIN_PULSE, self._check_drain, self._drain, False)

    def _check_drain(self, drain: Drain, was_overdue: bool) -> None:
        late = self._late_nodes()
        is_moving = drain.is_moving(late, self._ledger.stats(False, self._has_lost_a_process))
        is_overdue = now() - drain.began >= DRAIN_TIMEOUT
        if is_overdue and not is_moving:
            self._cut_short()
            return
        if is_overdue and not was_overdue:
            # No device waits for a writer.
            self._crew.hold("stopped", waits=False)
            devices = {name for name in late if is_device(self._plan.nodes[name].node)}
            self._crew.tell_all("abort_nodes", devices)
            _log.warning("Waiting for %s to finish. Ctrl-C cuts it short.", _list(late))
        self._after(_DRAIN_PULSE, self._check_drain, drain, is_overdue)

    def _cut_short(self) -> None:
        self._command("stop")
        drain = self._drain or Drain(self._plan)
        if "abort" not in self._commands and (losers := drain.losers(self._late_nodes())):
            reason = f"{_list(losers)} had not finished {now() - drain.began:.0f} s after the stop"
            error = RanvierError(f"{reason}, so the results may be incomplete")
            self.failures.append(Failure(", ".join(losers), str(error), now(), cause=error))
        self._abort()

    def _abort(self) -> None:
        if "abort" not in self._commands:
            self._crew.hold("stopped", waits=False)
            self._command("abort")
            self._after(_ABORT_TIMEOUT, self._give_up)

    def _late_nodes(self) -> dict[str, tuple[str, float]]:
        """Those still at work, each with the method that it is in, if any, and for how long."""
        self._refresh()
        late = {}
        for handle in self._crew.handles.copy().values():
            report = self._ledger.last_report(handle.process)
            for name in handle.plan.nodes:
                if report and name in report.busy:
                    late[name] = report.busy[name]
                elif not report or report.nodes[name].state not in ("ended", "failed"):
                    late[name] = "", 0.0
        return late

    def _command(self, command: str) -> None:
        if command not in self._commands:
            self._commands.append(command)
            self._crew.tell_all(command)

    def _give_up(self) -> None:
        self._has_lost_a_process = True
        asked = now()
        reports = {part: h.call("report") for part, h in self._crew.handles.copy().items()}
        for part in self._unfinished & reports.keys():
            concurrent.futures.wait([reports[part]], max(asked + _REPORT_TIMEOUT - now(), 0))
            if not reports[part].done():  # the handler holds the interpreter's lock
                for name in self._crew.parts[part].nodes:
                    self.note(Notice("A handler in its process did not return.", name))
            elif reports[part].exception() is None:
                for name, (method, seconds) in reports[part].result().busy.items():
                    text = f"A handler did not return: {method}() had run for {seconds:.1f} s."
                    self.note(Notice(text, name))
        for part in self._unfinished - reports.keys():
            names = ", ".join(self._crew.parts[part].nodes)
            self.failures.append(
                Failure(names, f"{_DIED}, and the run ended before it was back", now())
            )
        self._unfinished.clear()

    def _listen(self, part: str, handle: Handle) -> None:
        self._when(handle.call("next_event"), self._on_event, part, handle)

    def _on_event(self, part: str, handle: Handle, future: Future[Any]) -> None:
        if error := future.exception():
            self._on_death(part, handle, _LOST if handle.host else _DIED, str(error))
            return
        event = future.result()
        if isinstance(event, News):
            self._on_news(part, handle, event)
        elif event.awaits_restart:
            self._on_fault(handle, event)
        else:
            self._fail(event)
        if not (isinstance(event, News) and event.is_last):
            self._listen(part, handle)

    def _on_news(self, part: str, handle: Handle, news: News) -> None:
        self._ledger.file(news.report)
        for name, snapshot in news.snapshots.items():
            last = self._crew.lives[name].snapshot
            state = snapshot.state.plus(last.state) if last else snapshot.state
            self._update_life(name, snapshot=dataclasses.replace(snapshot, state=state))
        for name, stats in news.report.nodes.items():
            if stats.state in ("ended", "failed"):
                self._update_life(name, has_ended=True)
        if self._recorder and (error := self._recorder.take_delivery(news.writes)):
            self._fail(Failure.of(", ".join(handle.plan.nodes), error))
        if news.signal_name and not self.signal_name:
            self.signal_name = news.signal_name
            signals.note_ending(news.signal_name)
            self.interrupt(news.signal_name)
        for peer in news.out_of_reach:
            self._after(_BROKEN_EDGE_PATIENCE, self._settle_broken_edge, handle.process, peer)
        hung = {
            (handle.process, n) for n, b in news.report.busy.items() if b[1] > worker.HUNG_AFTER
        }
        for _, name in hung - self._warned:
            method, seconds = news.report.busy[name]
            self.note(Notice(f"It may hang: {method}() has run for {seconds:.0f} s.", name))
        self._warned = {known for known in self._warned if known[0] != handle.process} | hung
        if news.report.done:
            self._unfinished.discard(part)

    def _settle_broken_edge(self, *processes: int) -> None:
        """Both ends live, but cannot reach each other. One must go, as if it had died."""
        ends = [h for h in self._crew.handles.copy().values() if h.process in processes]
        if len(ends) == 2:
            ends.sort(key=lambda h: (self._may_restart(h.plan), h.host is not None))
            in_thread("fence", ends[-1].fence)

    def _on_fault(self, handle: Handle, failure: Failure) -> None:
        name = failure.node
        is_self_explaining = isinstance(failure.cause, RanvierError | OSError)
        detail = "" if is_self_explaining else failure.traceback
        life = self._begin_restart(name, failure.reason, detail)
        pause = _RETRY_PAUSE if name in self._reviving else 0
        self._reviving.add(name)
        self._after(
            pause, lambda: self._when(handle.call("revive", name, life), self._on_revived, name)
        )

    def _on_revived(self, name: str, future: Future[Any]) -> None:
        if future.exception() is None and future.result():
            self._note_recovery([name])

    def _note_recovery(self, names: list[str]) -> None:
        for name in names:
            self._reviving.discard(name)
            self._ledger.note_recovery(name)
        self._crew.tell_all("forget_questions", self._plan.downstream(names, with_feedback=True))

    def _begin_restart(self, name: str, reason: str, detail: str = "") -> int:
        life, allowed = self._crew.lives[name].number + 1, self._plan.nodes[name].restarts
        self._update_life(name, number=life)
        self._ledger.note_fault(name, reason)
        text = f"It failed: {reason}. Restart {life} of at most {allowed}.\n{detail}"
        self.note(Notice(text.rstrip(), name))
        return life

    def _unended(self, part: Plan) -> list[str]:
        return [name for name in part.nodes if not self._crew.lives[name].has_ended]

    def _may_restart(self, part: Plan) -> bool:
        lives = self._crew.lives
        return all(lives[name].number < part.nodes[name].restarts for name in self._unended(part))

    def _on_death(self, part: str, dead: Handle | None, reason: str, detail: str) -> None:
        plan = self._crew.parts[part]
        self._has_lost_a_process = True
        if dead:
            del self._crew.handles[part]
            self._crew.tell_all("sever", dead.process)
        unended = self._unended(plan)
        if unended and self._may_restart(plan) and "abort" not in self._commands:
            for name in unended:
                self._begin_restart(name, reason)
            self._after(0 if dead else _RETRY_PAUSE, self._replace, part, dead)
            return
        if unended:
            self._fail(Failure(", ".join(unended), reason, now(), detail))
        self._abandon(part)

    def _replace(self, part: str, dead: Handle | None) -> None:
        self._when(in_thread("replace", self._crew.replace, part, dead), self._on_replaced, part)

    def _on_replaced(self, part: str, future: Future[Any]) -> None:
        error = future.exception()
        if isinstance(error, NodeError):
            self._on_death(part, None, error.reason, error.traceback)
        elif error:
            names = ", ".join(self._crew.parts[part].nodes)
            self._fail(Failure(names, f"it died, and cannot be restarted: {error}", now()))
            self._abandon(part)
        else:
            handle = future.result()
            handle.call("abandon", {*self._abandoned})
            for command in self._commands:
                handle.call(command)
            started = in_thread("start", self._start, handle)
            self._when(started, self._on_started, part, handle)

    def _start(self, handle: Handle) -> list[str]:
        """Returns the nodes that run. It runs on a thread of its own."""
        handle.call("start", self._crew.live).result()
        report = handle.call("report").result()
        return [name for name, stats in report.nodes.items() if stats.state != "restarting"]

    def _on_started(self, part: str, handle: Handle, future: Future[Any]) -> None:
        if future.exception() is None:
            self._note_recovery(future.result())
        self._listen(part, handle)

    def _abandon(self, part: str) -> None:
        self._unfinished.discard(part)
        self._abandoned |= self._crew.parts[part].nodes.keys()
        self._crew.tell_all("abandon", {*self._abandoned})

    def _fail(self, failure: Failure) -> None:
        self.failures.append(failure)
        self._crew.hold("run failed", waits=False)
        self._stop(None)

    def _update_life(self, name: str, **changes: Any) -> None:
        with self._lives_lock:
            self._crew.lives[name] = dataclasses.replace(self._crew.lives[name], **changes)


def _list(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
