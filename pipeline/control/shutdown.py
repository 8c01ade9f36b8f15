"""Ending a run in steps: stop the sources, let the rest drain, abort, and at last give up."""

import concurrent.futures
import logging
from collections.abc import Iterable

from ..base.errors import RanvierError
from ..base.notices import Notice
from ..base.stamp import now
from ..engines.handle import Handle
from ..engines.worker_api import WorkerApi
from ..runtime.reports import Failure
from ..stats.metrics import OVER
from .draining import DRAIN_TIMEOUT, Drain, Late, is_device
from .event_loop import EventLoop
from .process_group import DIED, REPORT_TIMEOUT, ProcessGroup

_DRAIN_PULSE = 1.0
_ABORT_TIMEOUT = 3.0
_UNFLUSHED = (
    "The stop took it for a device, and ended it without its flush(). If it writes results, derive "
    "it from ranvier.sinks.Writer, or make its is_background() return True."
)
_log = logging.getLogger("ranvier")


class Shutdown:
    """How far a run is on its way out, and which failures it ends with. It runs on `loop`."""

    def __init__(self, group: ProcessGroup, loop: EventLoop) -> None:
        self.failures: list[Failure] = []
        self.is_aborting = False
        self._is_stopping = False
        self._group, self._loop = group, loop
        self._drain: Drain | None = None

    def fail(self, failure: Failure) -> None:
        self.failures.append(failure)
        self._group.hold("run failed", waits=False)
        self.stop(None)

    def stop(self, timeout: float | None) -> None:
        self._stop_sources()
        if timeout is not None:
            self._loop.after(timeout, self._abort)
        elif self._drain is None:
            self._drain = drain = Drain(self._group.plan)
            self._loop.after(_DRAIN_PULSE, lambda: self._check_drain(drain, False))

    def cut_short(self) -> None:
        """End everything now, and fail if that costs results."""
        self._stop_sources()
        drain = self._drain or Drain(self._group.plan)
        if not self.is_aborting and (losers := drain.losers(self._late_nodes())):
            reason = f"{_list(losers)} had not finished {now() - drain.began:.0f} s after the stop"
            error = RanvierError(f"{reason}, so the results may be incomplete")
            self.failures.append(Failure(", ".join(losers), str(error), now(), cause=error))
        self._abort()

    def repeat_to(self, handle: Handle[WorkerApi]) -> None:
        """Tell a new process what the others have been told."""
        if self._is_stopping:
            handle.call(WorkerApi.stop)
        if self.is_aborting:
            handle.call(WorkerApi.abort)

    def _stop_sources(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._group.tell_all(WorkerApi.stop)

    def _check_drain(self, drain: Drain, was_overdue: bool) -> None:
        group, late = self._group, self._late_nodes()
        is_moving = drain.is_moving(late, group.collector.stats(has_ended=False))
        is_overdue = now() - drain.began >= DRAIN_TIMEOUT
        if is_overdue and not was_overdue:
            for name in drain.unflushed_devices(late):
                group.collector.note(Notice(_UNFLUSHED, name))
        if is_overdue and not is_moving:
            self.cut_short()
            return
        if is_overdue and not was_overdue:
            # No device waits for a writer.
            group.hold("stopped", waits=False)
            devices = {name for name in late if is_device(group.plan.nodes[name].node)}
            group.tell_all(WorkerApi.abort, devices)
            _log.warning("Waiting for %s to finish. Ctrl-C cuts it short.", _list(late))
        self._loop.after(_DRAIN_PULSE, lambda: self._check_drain(drain, is_overdue))

    def _late_nodes(self) -> Late:
        self._group.collect_reports()
        late = {}
        for handle in self._group.handles.copy().values():
            report = self._group.collector.last_report(handle.process)
            for name in handle.plan.nodes:
                if report and name in report.busy:
                    late[name] = report.busy[name]
                elif not report or report.nodes[name].state not in OVER:
                    late[name] = "", 0.0
        return late

    def _abort(self) -> None:
        if not self.is_aborting:
            self.is_aborting = True
            self._group.hold("stopped", waits=False)
            self._group.tell_all(WorkerApi.abort)
            self._loop.after(_ABORT_TIMEOUT, self._give_up)

    def _give_up(self) -> None:
        group, note, asked = self._group, self._group.collector.note, now()
        group.collector.has_lost_a_process = True
        reports = {part: h.call(WorkerApi.report) for part, h in group.handles.copy().items()}
        for part in group.unfinished & reports.keys():
            concurrent.futures.wait([reports[part]], max(asked + REPORT_TIMEOUT - now(), 0))
            if not reports[part].done():  # the handler holds the interpreter's lock
                for name in group.parts[part].nodes:
                    note(Notice("A handler in its process did not return.", name))
            elif reports[part].exception() is None:
                for name, (method, seconds) in reports[part].result().busy.items():
                    text = f"A handler did not return: {method}() had run for {seconds:.1f} s."
                    note(Notice(text, name))
        for part in group.unfinished - reports.keys():
            reason = f"{DIED}, and the run ended before it was back"
            self.failures.append(Failure(", ".join(group.parts[part].nodes), reason, now()))
        group.unfinished.clear()


def _list(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
