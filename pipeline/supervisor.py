"""Watching a run's workers until they end, and keeping its books."""

import concurrent.futures
import contextlib
import math
import threading
from concurrent.futures import FIRST_COMPLETED, Future
from typing import TYPE_CHECKING, Any

from .engines.handle import Handle
from .metrics import EdgeStats, NodeStats, Stats
from .plan import Plan
from .runtime.reports import Failure, Report
from .stamp import now

if TYPE_CHECKING:
    from .recording.recorder import Recorder

DRAIN_TIMEOUT = 10.0
_ABORT_TIMEOUT = 3.0
_REPORT_TIMEOUT = 5.0


class Supervisor:
    """Stops the graph when a node fails, and releases the workers when all have ended."""

    def __init__(self, plan: Plan, handles: list[Handle], recorder: "Recorder | None") -> None:
        self.failures: list[Failure] = []
        self.hung: list[str] = []
        self.ended = threading.Event()
        self.closing = threading.Lock()
        """Held to keep the workers from being released."""
        self._plan = plan
        self._handles = handles
        self._recorder = recorder
        self._reports: dict[Handle, Report] = {}
        self._deadline = math.inf
        self._was_cut_short = False
        self._stop_asked: Future[Any] = Future()
        self._lock = threading.RLock()
        threading.Thread(target=self._watch, name="ranvier-supervisor", daemon=True).start()

    def stop(self, timeout: float) -> None:
        """End the sources now, and everything else after `timeout` seconds."""
        with self._lock:
            self._deadline = min(self._deadline, now() + timeout)
            asked, self._stop_asked = self._stop_asked, Future()
        asked.set_result(None)

    def stats(self) -> Stats:
        with self.closing:
            if not self.ended.is_set():
                self._refresh()
        return self._tally(self.ended.is_set())

    def _tally(self, is_final: bool) -> Stats:
        with self._lock:
            reports = dict(self._reports)
        nodes = {name: NodeStats() for name in self._plan.nodes}
        edges = {edge.name: EdgeStats() for edge in self._plan.edges}
        for report in reports.values():
            nodes.update(report.nodes)
            for name, share in report.edges.items():
                edges[name] += share
        for report in reports.values():
            # Reports are not made at one instant, and a dead process has made none lately.
            for name, seen in report.witnessed.items():
                edges[name].sent = max(edges[name].sent, seen.sent)
                edges[name].delivered = max(edges[name].delivered, seen.delivered)
        if is_final and self._was_cut_short:
            for counts in edges.values():
                counts.reasons.update({"lost": counts.waiting} if counts.waiting else {})
            for node in nodes.values():
                node.state = "ended" if node.state == "ended" else "failed"
        return Stats(edges, nodes)

    def _refresh(self) -> None:
        asked = {handle.call("report"): handle for handle in self._handles}
        for future in concurrent.futures.wait(asked, _REPORT_TIMEOUT).done:
            if future.exception() is None:
                self._file(asked[future], future.result())

    def _file(self, handle: Handle, report: Report) -> None:
        with self._lock:
            if handle not in self._reports or not self._reports[handle].done:
                self._reports[handle] = report

    def _watch(self) -> None:
        try:
            self._follow_workers()
        except Exception as error:
            self.failures.append(Failure.of(", ".join(self._plan.nodes), error))
        finally:
            with self.closing:
                try:
                    close_all(self._handles)
                    if self._recorder:
                        self._recorder.finish(self._tally(True), self.failures)
                finally:
                    self.ended.set()

    def _follow_workers(self) -> None:
        awaited = {handle.call("next_event"): handle for handle in self._handles}
        stopping = aborting = False
        while awaited:
            with self._lock:
                deadline, stop_asked = self._deadline, self._stop_asked
            if deadline < math.inf and not stopping:
                stopping = True
                self._tell_all("stop")
            if now() >= deadline:
                if aborting:
                    self._give_up()
                    return
                aborting = True
                self._deadline = deadline = now() + _ABORT_TIMEOUT
                self._tell_all("abort")
            timeout = None if deadline == math.inf else deadline - now()
            done, _ = concurrent.futures.wait([*awaited, stop_asked], timeout, FIRST_COMPLETED)
            for future in done & awaited.keys():
                handle = awaited.pop(future)
                if error := future.exception():
                    self._was_cut_short = True
                    names = ", ".join(handle.plan.nodes)
                    reason = "its process died (it was killed, crashed or ran out of memory)"
                    self._fail(Failure(names, reason, now(), str(error)))
                elif isinstance(event := future.result(), Failure):
                    self._fail(event)
                    awaited[handle.call("next_event")] = handle
                else:
                    self._file(handle, event)

    def _fail(self, failure: Failure) -> None:
        self.failures.append(failure)
        self.stop(DRAIN_TIMEOUT)

    def _tell_all(self, command: str) -> None:
        for handle in self._handles:
            handle.call(command)

    def _give_up(self) -> None:
        self._was_cut_short = True
        self._refresh()
        for handle in self._handles:
            report = self._reports.get(handle)
            self.hung += report.busy if report else handle.plan.nodes


def close_all(handles: list[Handle]) -> None:
    with contextlib.ExitStack() as stack:
        for handle in reversed(handles):
            stack.callback(handle.close)
