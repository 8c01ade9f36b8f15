"""Launching a graph, and steering it while it runs."""

import atexit
import contextlib
import os
import warnings
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

from .engines.handle import Handle, ThreadHandle
from .errors import GraphError, NodeError, suggest
from .graph import Graph
from .metrics import Stats
from .plan import Edge, Endpoint, Plan
from .policies import Latest
from .ports import Output
from .runtime.worker import Worker
from .stamp import now
from .supervisor import DRAIN_TIMEOUT, Supervisor, close_all
from .tap import Tap

T = TypeVar("T")
_INTERRUPTIBLE_WAIT = 0.2  # on Windows, Ctrl-C does not end a wait on a lock


class GraphFound(BaseException):
    """Raised by `launch` in place of launching, while a replay looks for a script's graph."""

    is_wanted = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


def launch(
    graph: Graph,
    *,
    engine: Literal["ray", "inline"] = "ray",
    record: str | os.PathLike[str] | None = None,
) -> "Run":
    """Check the graph, run every `setup()`, then start the sources.

    "ray" gives each process an actor, on the Ray that the caller has started or else on an
    embedded one that touches loopback only. "inline" runs every node on one thread of this process.
    `record` names a folder that is to keep the run for `ranvier replay`.

    Raises GraphError for a faulty graph and NodeError for a failed `setup()`. Either way, and on
    Ctrl-C, nothing is left running.
    """
    if engine not in ("ray", "inline"):
        raise GraphError(f"there is no engine '{engine}'. {suggest(engine, ['ray', 'inline'])}")
    if GraphFound.is_wanted:
        raise GraphFound(graph)
    plan = graph._plan()
    handles: list[Handle] = []
    recorder = None
    if record is not None:
        from .recording.recorder import Recorder

        recorder = Recorder(record, plan, engine)
    try:
        if engine == "inline":
            handles.append(ThreadHandle(plan, Worker(plan)))
        else:
            from .engines.ray_engine import open_workers

            open_workers(plan, handles)
        taps = {source: _open_tap(handles, source, size) for source, size in graph._taps.items()}
        if recorder:
            for future in [handle.call("record", recorder.folder) for handle in handles]:
                future.result()
        for step in ("setup", "start"):
            for handle, future in [(handle, handle.call(step)) for handle in handles]:
                if error := future.exception():
                    names = ", ".join(handle.plan.nodes)
                    raise NodeError(names, f"its process died during {step}", str(error))
                if failure := future.result():
                    raise failure.as_error()
        return Run(graph, plan, handles, taps, Supervisor(plan, handles, recorder))
    except BaseException:
        close_all(handles)
        if recorder:
            recorder.discard_if_empty()
        raise


def _host_of(handles: list[Handle], node: str) -> Handle:
    return next(handle for handle in handles if node in handle.plan.nodes)


def _open_tap(handles: list[Handle], source: Endpoint, policy: Latest) -> Tap[Any]:
    tap = Tap[Any](policy.size)
    _host_of(handles, source.node).tap(Edge(source, Endpoint("", "tap"), policy), tap)
    return tap


class Run:
    """A running graph. Leaving its `with` block stops it."""

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        handles: list[Handle],
        taps: dict[Endpoint, Tap[Any]],
        supervisor: Supervisor,
    ) -> None:
        self._graph = graph
        self._plan = plan
        self._handles = handles
        self._taps = taps
        self._supervisor = supervisor
        self._has_reported = False
        _unreported.add(self)
        # Registered anew, so that it runs before the exit hook of a Ray imported since.
        atexit.unregister(_stop_at_exit)
        atexit.register(_stop_at_exit)

    def wait(self, timeout: float | None = None) -> None:
        """Return when every node has ended.

        Raises NodeError if one failed, and TimeoutError, which leaves the run going. Ctrl-C stops
        the run and is then raised.
        """
        try:
            ended = self._await_end(timeout)
        except KeyboardInterrupt:
            self._end(DRAIN_TIMEOUT)
            raise
        if not ended:
            raise TimeoutError(f"the run is still going after {timeout} s")
        self._report()

    def stop(self, timeout: float = DRAIN_TIMEOUT) -> None:
        """End the sources and let the rest drain; after `timeout` seconds, drop what is left.

        Raises NodeError for a failure that `wait` has not raised. Warns of a handler that hangs.
        """
        self._end(timeout)
        if not self._has_reported:
            self._report()

    def set(self, name: str, /, **parameters: Any) -> None:
        """Change live parameters between two handlers, and return once they have changed.

        Raises InputError for a value that the node refuses, and then changes none of them.
        """
        if name not in self._plan.nodes:
            raise GraphError(f"there is no node '{name}'. {suggest(name, self._plan.nodes)}")
        if not self._supervisor.ended.is_set():
            answer = _host_of(self._handles, name).call("set", name, parameters)
            if answer.exception() is None:
                if refusal := answer.result():
                    raise refusal
                return
        raise GraphError(f"'{name}' has ended, so its parameters cannot change")

    def tap(self, output: Output[T], size: int = 64) -> Tap[T]:
        """Watch an output from now on, keeping the newest `size` unread messages.

        For an output named in `Graph.tap`, it is that tap, which misses nothing at the start.
        """
        source = self._graph._endpoint(output, Output)
        if source in self._taps:
            return self._taps[source]
        with self._supervisor.closing:
            if not self._supervisor.ended.is_set():
                return _open_tap(self._handles, source, Latest(size))
        ended = Tap[T](size)
        ended._end()
        return ended

    def stats(self) -> Stats:
        """Each edge's counts and each node's times, so far or, after the end, in all."""
        return self._supervisor.stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.stop()

    def _await_end(self, timeout: float | None) -> bool:
        deadline = now() + (float("inf") if timeout is None else timeout)
        while not self._supervisor.ended.wait(min(deadline - now(), _INTERRUPTIBLE_WAIT)):
            if now() >= deadline:
                return False
        return True

    def _end(self, timeout: float) -> None:
        self._supervisor.stop(timeout)
        try:
            self._await_end(None)
        except KeyboardInterrupt:
            self._supervisor.stop(0)
            raise

    def _report(self) -> None:
        supervisor = self._supervisor
        if supervisor.hung and not self._has_reported:
            names = ", ".join(f"'{name}'" for name in supervisor.hung)
            warnings.warn(f"a handler of {names} did not return", RuntimeWarning, stacklevel=3)
        self._has_reported = True
        _unreported.discard(self)
        if supervisor.failures:
            first, *later = sorted(supervisor.failures, key=lambda failure: failure.time)
            error = first.as_error()
            for failure in later:
                error.add_note(f"Afterwards, '{failure.node}' failed too: {failure.reason}")
            raise error


_unreported: set[Run] = set()


def _stop_at_exit() -> None:
    with contextlib.ExitStack() as stack:
        for run in list(_unreported):
            stack.callback(run.stop)
