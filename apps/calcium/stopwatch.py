"""Timing the frames after the start-up batch, with the engine's own latency histogram."""

from ranvier.operators.calcium.nmf.demixer import startup_frames
from ranvier.pipeline import Activity, Graph, Input, Node, Output, on
from ranvier.pipeline.base.stamp import now

from .graph import CalciumBranch


class AfterStartup(Node):
    """Sends a tick, with the frame's stamp, for each row of activity after the start-up batch."""

    startup: int | None
    """By default, what `decay` and the rate of the activity give."""
    decay: float = 0.5
    skips_backlog: bool = False
    """Leave out the frames that were taken before the first row came: their age is the launch's."""
    activity = Input[Activity]()
    ticks = Output[None]()

    def setup(self) -> None:
        self._usable = 0
        self._first_at: float | None = None

    def is_external(self) -> bool:
        return self.skips_backlog  # it then reads the clock, which a replay cannot repeat

    def is_background(self) -> bool:
        return self.skips_backlog  # or a stop would take it for a device

    @on(activity)
    def count(self, activity: Activity) -> None:
        self._first_at = self._first_at or now()
        is_backlog = self.skips_backlog and self.stamp.time < self._first_at
        startup = self.startup or startup_frames(activity.fps or 1, self.decay)
        if self._usable >= startup and not is_backlog:
            self.ticks.send(None)
        self._usable += not activity.flagged

    def snapshot(self) -> int:
        return self._usable

    def restore(self, state: int) -> None:
        self._usable = state


class Stopwatch(Node):
    """Takes ticks and does nothing, so that its latency is their age on arrival."""

    ticks = Input[None]()

    @on(ticks)
    def stop(self, _: None) -> None:
        """The engine notes each message's age."""


def add_stopwatch(graph: Graph, branch: CalciumBranch, gate: AfterStartup, name: str) -> None:
    """Afterwards, `stats.nodes[name].latency` runs from a frame's acquisition to its activity."""
    graph.add(f"{name} gate", gate, **branch.placement)
    graph.connect(branch.activity, gate.activity)
    graph.connect(gate.ticks, graph.add(name, Stopwatch(), **branch.placement).ticks)
