"""The calcium analysis, as a branch that hangs on any output of frames."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ranvier.operators.calcium import ExtractActivity, LearnCells
from ranvier.operators.devices import Device, choose_device
from ranvier.pipeline import Activity, Cells, Frame, Graph, Latest, Output, Queue
from ranvier.sinks import CalciumResults

from ..gpus import reservation

MOST_BRANCHES = 32
"""That can share one GPU, one for each plane."""
_FRAMES_AHEAD = 32  # a live source's slack, a second at 30 Hz
_BINS_AHEAD = 64
_RESTARTS = 3
_ROWS_AHEAD = 1024  # how long a disk may stall before the loop notices


@dataclass(frozen=True)
class CalciumBranch:
    activity: Output[Activity]
    cells: Output[Cells]
    placement: Mapping[str, Any]
    """`graph.add(name, node, **placement)` joins the per-frame path's process, where a trigger is
    quickest."""


def add_calcium(
    graph: Graph,
    frames: Output[Frame],
    *,
    fps: float | None = None,
    cell_diameter: float | None = None,
    decay: float | None = None,
    repeatable: bool = False,
    masks: NDArray[Any] | None = None,
    piecewise: bool = False,
    device: Device = "cpu",
    threads: int = 1,
    out: str | os.PathLike[str] | None = None,
    prefix: str = "",
) -> CalciumBranch:
    """Add the nodes `extract`, `learner` and, given `out`, `results`.

    `fps`, `cell_diameter` and `decay` may be left out if the source or another node of the stream
    states them. Failing that, they are the frames' own rate, 12 pixels and 0.5 s.

    With `repeatable`, the per-frame path waits for the learner at fixed frames, so every run
    gives the same result. Leave it off for a live source. `device` and `threads` are those of the
    per-frame path, on this machine. `prefix` goes before each name.
    """
    device = choose_device(device, "numba")
    placement: dict[str, Any] = {"process": f"{prefix}loop", "threads": threads}
    placement |= reservation(device, MOST_BRANCHES)
    optional = {"cell_diameter": cell_diameter, "decay": decay}
    stated: dict[str, Any] = {key: value for key, value in optional.items() if value is not None}
    extract = ExtractActivity(
        fps, repeatable=repeatable, piecewise=piecewise, device=device, **stated
    )
    stated.pop("decay", None)
    graph.add(f"{prefix}extract", extract, **placement)
    learner = LearnCells(masks=masks, exact_snapshots=False, **stated)
    graph.add(f"{prefix}learner", learner, restarts=_RESTARTS)
    graph.connect(frames, extract.frames, Queue() if repeatable else Queue(_FRAMES_AHEAD))
    graph.connect(extract.bins, learner.bins, Queue() if repeatable else Latest(_BINS_AHEAD))
    graph.feedback(learner.footprints, extract.footprints, Queue() if repeatable else Latest())
    if out is not None:
        results = graph.add(f"{prefix}results", CalciumResults(out))
        graph.connect(extract.activity, results.activity, Queue(_ROWS_AHEAD))
        graph.connect(learner.cells, results.cells, Queue(2))
    return CalciumBranch(extract.activity, learner.cells, placement)
