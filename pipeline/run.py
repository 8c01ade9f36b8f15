"""Launching a graph, and steering it while it runs."""

import atexit
import contextlib
import os
import warnings
from types import TracebackType
from typing import Any, Literal, Self, TypeVar

from .crew import Crew
from .engines.handle import Engine, InlineEngine
from .errors import GraphError, suggest
from .graph import Graph
from .metrics import Stats
from .notices import Notice
from .plan import Endpoint, Plan
from .policies import Latest
from .ports import Output
from .replicas import copies_of
from .stamp import now
from .supervisor import DRAIN_TIMEOUT, Supervisor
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
    address: str | None = None,
    record: str | os.PathLike[str] | None = None,
) -> "Run":
    """Check the graph, run every `setup()`, then start the sources.

    "ray" gives each process an actor, on the Ray that the caller has started or else on an
    embedded one that touches loopback only. "inline" runs every node on one thread of this process.
    `address` is the HOST:PORT of a Ray cluster to run on, of which this machine must be part.
    `record` names a folder that is to keep the run for `ranvier replay`.

    Raises GraphError for a faulty graph and NodeError for a failed `setup()`. Either way, and on
    Ctrl-C, nothing is left running.
    """
    if engine not in ("ray", "inline"):
        raise GraphError(f"there is no engine '{engine}'. {suggest(engine, ['ray', 'inline'])}")
    if GraphFound.is_wanted:
        raise GraphFound(graph)
    plan = graph._plan()
    if engine == "ray":
        from .engines.ray_engine import RayEngine

        hosts: Engine = RayEngine(plan, address)
    elif address is None:
        hosts = InlineEngine(plan)
    else:
        raise GraphError("the inline engine runs in this process, so it takes no address")
    recorder = None
    if record is not None:
        from .recording.recorder import Recorder

        recorder = Recorder(record, plan, engine)
    crew = Crew(plan, hosts, recorder.folder if recorder else None)
    try:
        taps = {source: Tap[Any](size or 1024) for source, (size, _) in graph._taps.items()}
        crew.launch(taps)
        return Run(graph, plan, taps, Supervisor(plan, crew, recorder))
    except BaseException:
        crew.close()
        if recorder:
            recorder.discard_if_empty()
        raise


class Run:
    """A running graph. Leaving its `with` block stops it."""

    def __init__(
        self,
        graph: Graph,
        plan: Plan,
        taps: dict[Endpoint, Tap[Any]],
        supervisor: Supervisor,
    ) -> None:
        self._graph = graph
        self._plan = plan
        self._taps = taps
        self._supervisor = supervisor
        self._has_reported = False
        self._began = now()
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
        if name not in self._graph._nodes:
            raise GraphError(f"there is no node '{name}'. {suggest(name, self._graph._nodes)}")
        for copy in copies_of(name, self._plan.nodes):
            self._supervisor.set(copy, parameters)

    def tap(self, output: Output[T], size: int = 64) -> Tap[T]:
        """Watch an output from now on, keeping the newest `size` unread messages.

        For an output named in `Graph.tap`, it is that tap, which misses nothing at the start.
        """
        source = self._graph._endpoint(output, Output)
        if source in self._taps:
            return self._taps[source]
        tap = Tap[T](Latest(size).size)
        self._supervisor.tap(source, tap)
        return tap

    def stats(self) -> Stats:
        """Each edge's counts and each node's times, so far or, after the end, in all."""
        return self._supervisor.stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.stop()

    def _sample(self, source: Endpoint, size: int, interval: float) -> Tap[Any]:
        """A tap of its own that gets the newest `size` messages, at most once an interval."""
        tap = Tap[Any](size, interval)
        self._supervisor.tap(source, tap)
        return tap

    def _add_notice(self, raised: Notice) -> None:
        """For what a command knows of the run, so that it goes the way of the nodes' notices."""
        self._supervisor.note(raised)

    def _live_parameters(self, name: str) -> dict[str, Any]:
        node = self._graph._nodes[name].node
        first = {key: getattr(node, key) for key, p in node._layout.parameters.items() if p.is_live}
        return first | self._supervisor.changes(copies_of(name, self._plan.nodes)[0])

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
            for name, where in supervisor.hung.items():
                text = f"a handler of '{name}' did not return{where}"
                warnings.warn(text, RuntimeWarning, stacklevel=3)
        self._has_reported = True
        _unreported.discard(self)
        if supervisor.failures:
            first, *later = sorted(supervisor.failures, key=lambda failure: failure.time)
            error = first.as_error()
            for failure in later:
                error.add_note(f"Afterwards, '{failure.node}' failed too: {failure.reason}")
            raise error
        if supervisor.escalated:
            raise supervisor.escalated[0]


_unreported: set[Run] = set()


def _stop_at_exit() -> None:
    with contextlib.ExitStack() as stack:
        for run in list(_unreported):
            stack.callback(run.stop)
