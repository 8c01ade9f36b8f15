"""The calcium analysis, as a branch that hangs on any output of frames."""

import os
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ranvier.operators.calcium import Demix, InferSpikes, LearnCells, Register
from ranvier.pipeline import Activity, Cells, Frame, Graph, Latest, Output, Queue
from ranvier.sinks import CalciumResults

_FRAMES_AHEAD = 32  # a live source's slack, a second at 30 Hz
_BINS_AHEAD = 64
_RESTARTS = 3
_ROWS_AHEAD = 1024  # how long a disk may stall before the loop notices


@dataclass(frozen=True)
class CalciumBranch:
    activity: Output[Activity]
    cells: Output[Cells]
    process: str
    """That of the per-frame path. A trigger is quickest there."""


def add_calcium(
    graph: Graph,
    frames: Output[Frame],
    *,
    fps: float,
    cell_diameter: float = 12.0,
    decay: float = 0.5,
    repeatable: bool = False,
    masks: NDArray[Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    prefix: str = "",
) -> CalciumBranch:
    """Add the nodes `motion`, `demix`, `spikes`, `learner` and, given `out`, `results`.

    With `repeatable`, the per-frame path waits for the learner at fixed frames, so every run
    gives the same result. Leave it off for a live source. `prefix` goes before each name.
    """
    loop = f"{prefix}loop"
    motion = graph.add(f"{prefix}motion", Register(cell_diameter), process=loop)
    demix = graph.add(f"{prefix}demix", Demix(fps, decay, repeatable), process=loop)
    spikes = graph.add(f"{prefix}spikes", InferSpikes(fps, decay), process=loop)
    learner = LearnCells(cell_diameter, masks, exact_snapshots=False)
    graph.add(f"{prefix}learner", learner, restarts=_RESTARTS)
    graph.connect(frames, motion.frames, Queue() if repeatable else Queue(_FRAMES_AHEAD))
    graph.connect(motion.registered, demix.registered, Queue(1))
    graph.connect(demix.traces, spikes.traces, Queue(1))
    graph.connect(demix.bins, learner.bins, Queue() if repeatable else Latest(_BINS_AHEAD))
    graph.feedback(learner.footprints, demix.footprints, Queue() if repeatable else Latest())
    if out is not None:
        results = graph.add(f"{prefix}results", CalciumResults(out, fps))
        graph.connect(spikes.activity, results.activity, Queue(_ROWS_AHEAD))
        graph.connect(learner.cells, results.cells, Queue(2))
    return CalciumBranch(spikes.activity, learner.cells, loop)
