"""Timing the frames after the start-up batch, with the engine's own latency histogram."""

from ranvier.operators.calcium.nmf.demixer import startup_frames
from ranvier.pipeline import Activity, Graph, Input, Node, Output, on

from .graph import CalciumBranch


class AfterStartup(Node):
    """Sends a tick, with the frame's stamp, for each row of activity after the start-up batch."""

    startup: int | None
    """By default, what `decay` and the rate of the activity give."""
    decay: float = 0.5
    activity = Input[Activity]()
    ticks = Output[None]()

    def setup(self) -> None:
        self._usable = 0

    @on(activity)
    def count(self, activity: Activity) -> None:
        if self._usable >= (self.startup or startup_frames(activity.fps or 1, self.decay)):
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


def add_stopwatch(graph: Graph, branch: CalciumBranch, decay: float, name: str) -> None:
    """Afterwards, `stats.nodes[name].latency` runs from a frame's acquisition to its activity."""
    gate = graph.add(f"{name} gate", AfterStartup(None, decay), **branch.placement)
    graph.connect(branch.activity, gate.activity)
    graph.connect(gate.ticks, graph.add(name, Stopwatch(), **branch.placement).ticks)
