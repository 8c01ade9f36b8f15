"""Bringing back a node that has failed, or a process that has died."""

from collections.abc import Callable
from concurrent.futures import Future

from ..base.errors import NodeError, RanvierError
from ..base.notices import Notice
from ..base.stamp import now
from ..engines.handle import Handle, in_thread
from ..engines.worker_api import WorkerApi
from ..model.plan import Plan
from ..runtime.reports import Failure
from ..stats.metrics import NodeState
from .event_loop import EventLoop
from .process_group import ProcessGroup
from .shutdown import Shutdown

_BROKEN_EDGE_PATIENCE = 8.0
_RETRY_PAUSE = 0.5
"""Between two tries when a restart itself fails, as it does while a cable is out."""


class Restarts:
    """Restarts what has restarts left, and fails the run for what has none. It runs on `loop`."""

    def __init__(
        self, group: ProcessGroup, loop: EventLoop, shutdown: Shutdown, listen: Callable[..., None]
    ) -> None:
        """`listen` is given the name and the handle of each new process."""
        self.abandoned: set[str] = set()
        """The nodes whose process is dead and will not come back."""
        self._group, self._loop, self._shutdown, self._listen = group, loop, shutdown, listen
        self._reviving: set[str] = set()

    def on_fault(self, handle: Handle[WorkerApi], failure: Failure) -> None:
        """A node has raised an error, and waits in its process."""
        name, loop = failure.node, self._loop
        is_self_explaining = isinstance(failure.cause, RanvierError | OSError)
        notes = "\n".join(getattr(failure.cause, "__notes__", ()))  # as of a failed teardown()
        life = self._begin(name, failure.reason, notes if is_self_explaining else failure.traceback)
        pause = _RETRY_PAUSE if name in self._reviving else 0
        self._reviving.add(name)

        def on_revived(future: Future[bool]) -> None:
            if future.exception() is None and future.result():
                self._note_recovery([name])

        loop.after(pause, lambda: loop.when(handle.call(WorkerApi.revive, name, life), on_revived))

    def on_death(self, part: str, dead: Handle[WorkerApi] | None, reason: str, detail: str) -> None:
        """`dead` is None for a process that did not even start."""
        group, plan = self._group, self._group.parts[part]
        group.collector.has_lost_a_process = True
        if dead:
            del group.handles[part]
            group.tell_all(WorkerApi.sever, dead.process)
        unended = self._unended(plan)
        if unended and self._may_restart(plan) and not self._shutdown.is_aborting:
            for name in unended:
                self._begin(name, reason)
            self._loop.after(0 if dead else _RETRY_PAUSE, lambda: self._replace(part, dead))
            return
        if unended:
            self._shutdown.fail(Failure(", ".join(unended), reason, now(), detail))
        elif part in group.unfinished:
            text = f"It had ended, but {reason}, perhaps during teardown()."
            group.collector.note(Notice(text, ", ".join(plan.nodes)))
        self._abandon(part)

    def on_broken_edge(self, *processes: int) -> None:
        """If both ends go on living but cannot reach each other, one must go, as if it had died."""

        def settle() -> None:
            ends = [h for h in self._group.handles.copy().values() if h.process in processes]
            if len(ends) == 2:
                ends.sort(key=lambda h: (self._may_restart(h.plan), h.host is not None))
                in_thread("fence", ends[-1].fence)

        self._loop.after(_BROKEN_EDGE_PATIENCE, settle)

    def _begin(self, name: str, reason: str, detail: str = "") -> int:
        group = self._group
        life, allowed = group.lives[name].number + 1, group.plan.nodes[name].restarts
        group.update_life(name, number=life)
        group.collector.note_fault(name, reason)
        text = f"It failed: {reason}. Restart {life} of at most {allowed}.\n{detail}"
        group.collector.note(Notice(text.rstrip(), name))
        return life

    def _note_recovery(self, names: list[str]) -> None:
        for name in names:
            self._reviving.discard(name)
            self._group.collector.note_recovery(name)
        reached = self._group.plan.downstream(names, with_feedback=True)
        self._group.tell_all(WorkerApi.forget_questions, reached)

    def _unended(self, part: Plan) -> list[str]:
        return [name for name in part.nodes if not self._group.lives[name].has_ended]

    def _may_restart(self, part: Plan) -> bool:
        lives = self._group.lives
        return all(lives[name].number < part.nodes[name].restarts for name in self._unended(part))

    def _replace(self, part: str, dead: Handle[WorkerApi] | None) -> None:
        replaced = in_thread("replace", self._group.replace, part, dead)
        self._loop.when(replaced, lambda _: self._on_replaced(part, replaced))

    def _on_replaced(self, part: str, replaced: Future[Handle[WorkerApi]]) -> None:
        error = replaced.exception()
        if isinstance(error, NodeError):
            self.on_death(part, None, error.reason, error.traceback)
        elif error:
            names = ", ".join(self._group.parts[part].nodes)
            self._shutdown.fail(Failure(names, f"it died, and cannot be restarted: {error}", now()))
            self._abandon(part)
        else:
            self._start(part, replaced.result())

    def _start(self, part: str, handle: Handle[WorkerApi]) -> None:
        def start() -> list[str]:
            handle.call(WorkerApi.start, self._group.live).result()
            nodes = handle.call(WorkerApi.report).result().nodes
            return [name for name, stats in nodes.items() if stats.state != NodeState.RESTARTING]

        def on_started(running: Future[list[str]]) -> None:
            if running.exception() is None:
                self._note_recovery(running.result())
            self._listen(part, handle)

        handle.call(WorkerApi.abandon, {*self.abandoned})
        self._shutdown.repeat_to(handle)
        self._loop.when(in_thread("start", start), on_started)

    def _abandon(self, part: str) -> None:
        self._group.unfinished.discard(part)
        self.abandoned |= self._group.parts[part].nodes.keys()
        self._group.tell_all(WorkerApi.abandon, {*self.abandoned})
