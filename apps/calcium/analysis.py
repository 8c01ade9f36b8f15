"""What `ranvier calcium` does."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from numpy.typing import NDArray

from ranvier.operators.calcium.nmf import startup_frames
from ranvier.pipeline import Graph, InputError, Stats, launch
from ranvier.sinks.calcium.results import RESULTS, STORE, describe
from ranvier.sinks.calcium.store import Store

from ..frame_input import FrameInput
from ..session import Status, follow, milliseconds, prepare_folder, write_summary
from .graph import add_calcium
from .picture import PICTURE, draw_results
from .stopwatch import add_stopwatch

_FRAMES = "source.frames->motion.frames"
_ROWS = "spikes.activity->results.activity"


def analyse(
    source: FrameInput,
    *,
    plane: int,
    fps: float | None,
    cell_diameter: float,
    decay: float,
    masks: Path | None,
    out: Path | None,
    engine: Literal["ray", "inline"],
    record: Path | None,
) -> None:
    total = None if source.follow else source.inspect(plane)
    fps = fps or (total.fps if total else None)
    if fps is None:
        raise InputError(f"{source.name} does not state its frame rate; give --fps")
    startup = startup_frames(fps, decay)
    if total and total.frames <= startup:
        raise InputError(_too_short(source.name, f"{total.frames} frames", startup, fps, decay))
    seeds = None if masks is None else _read_masks(masks)
    folder = prepare_folder(out, "calcium", RESULTS, STORE)

    graph = Graph()
    frames = graph.add("source", source.node(plane, fps)).frames
    branch = add_calcium(
        graph,
        frames,
        fps=fps,
        cell_diameter=cell_diameter,
        decay=decay,
        repeatable=not (source.pace or source.follow),
        masks=seeds,
        out=folder,
    )
    add_stopwatch(graph, branch, startup, "stopwatch")

    def status(stats: Stats) -> Status:
        note = f"{stats.edges[_FRAMES].dropped} dropped"
        return Status(stats.edges[_ROWS].delivered, total.frames if total else None, note)

    with launch(graph, engine=engine, record=record) as run:
        completed = follow(run, "frames", status)
    stats = run.stats()
    results = describe(Store(folder / STORE))
    frames_in, frames_out = stats.edges[_FRAMES].sent, len(results["flagged"])
    flagged = int(results["flagged"].sum())
    latency = milliseconds(stats.nodes["stopwatch"].latency)
    summary = {
        "input": source.name,
        "fps": fps,
        "cell_diameter": cell_diameter,
        "decay": decay,
        "completed": completed,
        "frames_in": frames_in,
        "frames_out": frames_out,
        "dropped": frames_in - frames_out,
        "flagged": flagged,
        "startup_frames": startup,
        "cells": len(results["ids"]),
        "latency_ms": latency,
    }
    write_summary(folder, summary, stats)
    if not results["image"].size:
        usable = f"{frames_out - flagged} usable frames and {flagged} blank or NaN ones"
        raise InputError(_too_short(source.name, usable, startup, fps, decay))
    draw_results(folder)
    print(
        f"{summary['cells']} cells in {frames_out} of {frames_in} frames "
        f"({summary['dropped']} dropped, {flagged} flagged)."
    )
    if not summary["cells"]:
        print(f"If {PICTURE} shows cells, check --cell-diameter against their size in pixels.")
    if source.pace:
        print(f"From frame to activity: {latency['p50']} ms, and {latency['p99']} ms at p99.")
    print(f"Results are in {folder}: {RESULTS}, {PICTURE}, summary.json")


def _too_short(name: str, has: str, startup: int, fps: float, decay: float) -> str:
    return (
        f"{name} is too short to learn from: it has {has}, and at --fps {fps:g} and "
        f"--decay {decay:g} more than {startup} are needed"
    )


def _read_masks(path: Path) -> NDArray[Any]:
    try:
        masks = np.load(path) if path.suffix.lower() == ".npy" else tifffile.imread(path)
    except (ValueError, EOFError):
        raise InputError(f"--masks {path} is neither a TIFF nor an .npy array") from None
    return np.asarray(masks)
