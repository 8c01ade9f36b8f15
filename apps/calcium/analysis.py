"""What `ranvier calcium` does."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from numpy.typing import NDArray

from ranvier.operators.calcium.demixer import startup_frames
from ranvier.operators.gpu import Device, choose_device
from ranvier.pipeline import Graph, InputError, NodeError, Stats, launch
from ranvier.sinks.calcium.results import RESULTS, STORE, describe
from ranvier.sinks.calcium.store import Store

from ..frame_input import FrameInput
from ..session import Status, follow, milliseconds, open_view, prepare_folder, write_summary
from .graph import MOST_BRANCHES, add_calcium
from .picture import PICTURE, draw_results
from .stopwatch import add_stopwatch

_COUNTS = "frames_in", "frames_out", "dropped", "flagged", "cells"
_RATE_TOLERANCE = 0.1


@dataclass(frozen=True)
class _Branch:
    """One plane's nodes and results. A lone plane has no prefix and no folder of its own."""

    plane: int
    prefix: str
    folder: Path

    @property
    def frames(self) -> str:
        return f"{self.prefix}source.frames->{self.prefix}extract.frames"

    @property
    def rows(self) -> str:
        return f"{self.prefix}extract.activity->{self.prefix}results.activity"


def analyse(
    source: FrameInput,
    *,
    planes: str | None,
    fps: float | None,
    cell_diameter: float,
    decay: float,
    masks: Path | None,
    piecewise: bool,
    device: Device,
    threads: int,
    out: Path | None,
    engine: Literal["ray", "inline"],
    address: str | None,
    record: Path | None,
    view: bool,
) -> None:
    device = choose_device(device)
    chosen, fps, lengths, notes = _survey(source, planes, fps)
    startup = startup_frames(fps, decay)
    if lengths and min(lengths) <= startup:
        raise InputError(_too_short(source.name, f"{min(lengths)} frames", startup, fps, decay))
    if masks and len(chosen) > 1:
        raise InputError("--masks are those of one plane; choose it with --plane")
    seeds = None if masks is None else _read_masks(masks)
    names = [f"plane{plane}" for plane in chosen]
    folder = prepare_folder(out, "calcium", RESULTS, STORE, *names)
    branches = [
        _Branch(n, f"{name} ", folder / name) for n, name in zip(chosen, names, strict=True)
    ]
    if len(chosen) == 1:
        branches = [_Branch(chosen[0], "", folder)]

    graph = Graph()
    for branch in branches:
        node = graph.add(f"{branch.prefix}source", source.node(branch.plane, fps), process="source")
        added = add_calcium(
            graph,
            node.frames,
            fps=fps,
            cell_diameter=cell_diameter,
            decay=decay,
            repeatable=not node.is_live(),
            masks=seeds,
            piecewise=piecewise,
            device=device,
            threads=threads,
            out=branch.folder,
            prefix=branch.prefix,
        )
        add_stopwatch(graph, added, startup, f"{branch.prefix}stopwatch")

    def status(stats: Stats) -> Status:
        done = sum(stats.edges[branch.rows].delivered for branch in branches)
        dropped = sum(stats.edges[branch.frames].dropped for branch in branches)
        note = f"{dropped} dropped" if done else f"waiting for {source.name}"
        return Status(done, sum(lengths) or None, note)

    failure = None
    with (
        open_view(view) as page,
        launch(graph, engine=engine, address=address, record=record) as run,
    ):
        try:
            completed = follow(run, "frames", status, page)
        except NodeError as error:  # what came before it is still accounted for
            completed, failure = False, error
    stats = run.stats()
    results = {branch: describe(Store(branch.folder / STORE)) for branch in branches}
    parts = {branch: _count(branch, results[branch], stats) for branch in branches}
    slowest = max(parts.values(), key=lambda part: part["latency_ms"]["p99"] or 0)
    summary = {
        "input": source.name,
        "fps": fps,
        "cell_diameter": cell_diameter,
        "decay": decay,
        "piecewise": piecewise,
        "device": device,
        "completed": completed,
        "live": source.kind() != "movie",
        **{key: sum(part[key] for part in parts.values()) for key in _COUNTS},
        "startup_frames": startup,
        "latency_ms": slowest["latency_ms"],
        "planes": {str(branch.plane): part for branch, part in parts.items()},
        "notes": notes,
    }
    write_summary(folder, summary, stats)
    for branch in branches:
        if results[branch]["image"].size:
            draw_results(branch.folder)
    if failure:
        print(f"The {summary['frames_out']} frames before this are in {folder}.", file=sys.stderr)
        raise failure
    for branch, part in parts.items():
        if not results[branch]["image"].size:
            usable = part["frames_out"] - part["flagged"]
            has = f"{usable} usable frames and {part['flagged']} blank or NaN ones"
            raise InputError(_too_short(source.name, has, startup, fps, decay))
        _tell(branch, part, stats, is_timed=source.pace or source.kind() != "movie")
    if source.kind() != "movie":
        _compare_rate(results[branches[0]], fps)
    if source.follow and completed:
        print("It ended because no new frame came; --idle sets how long it waits.")
    where = f"{folder}{'' if len(branches) == 1 else ', a folder to a plane'}"
    print(f"Results are in {where}: {RESULTS}, {PICTURE}, summary.json")


def _survey(
    source: FrameInput, planes: str | None, fps: float | None
) -> tuple[list[int], float, list[int], list[str]]:
    """The planes, the rate, each plane's length if it is known, and what the user was told."""
    if planes is not None and not re.fullmatch(r"all|[0-9]+(, *[0-9]+)*", planes):
        raise InputError(f"--plane takes a number, a list such as 0,2, or all; not {planes!r}")
    chosen = [] if planes == "all" else sorted({int(n) for n in (planes or "0").split(",")})
    lengths: list[int] = []
    notes: list[str] = []
    if source.kind() != "movie":
        if fps is None or not chosen:
            needed = "--fps" if fps is None else "a list for --plane"
            raise InputError(f"give {needed}; `ranvier inspect {source.name}` will tell you")
        lengths = [source.frames] if source.frames else []
    elif not source.follow:
        first = source.inspect(chosen[0] if chosen else 0)
        chosen = chosen or list(range(first.planes))
        _check_count(chosen)
        infos = [first, *map(source.inspect, chosen[1:])]
        fps, lengths = fps or first.fps, [info.frames for info in infos]
        notes = list(dict.fromkeys(note for info in infos for note in info.notes))
        if first.planes > 1 and not planes:
            notes.append(f"This is plane 0 of {first.planes}; --plane all analyses each.")
    elif fps is None or not chosen:
        print(f"Waiting for {source.name}, to read its header.", file=sys.stderr)
        count, stated = source.await_header()
        chosen, fps = chosen or list(range(count)), fps or stated
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    if fps is None:
        raise InputError(f"{source.name} does not state its frame rate; give --fps")
    _check_count(chosen)
    for plane in chosen:
        source.node(plane, fps)  # for its checks, before a folder is made
    return chosen, fps, lengths, notes


def _check_count(planes: list[int]) -> None:
    if len(planes) > MOST_BRANCHES:
        raise InputError(
            f"{len(planes)} planes would take three processes each; choose up to {MOST_BRANCHES} "
            "with --plane"
        )


def _count(branch: _Branch, results: dict[str, NDArray[Any]], stats: Stats) -> dict[str, Any]:
    frames_in, frames_out = stats.edges[branch.frames].sent, len(results["flagged"])
    return {
        "frames_in": frames_in,
        "frames_out": frames_out,
        "dropped": frames_in - frames_out,
        "flagged": int(results["flagged"].sum()),
        "cells": len(results["ids"]),
        "latency_ms": milliseconds(stats.nodes[f"{branch.prefix}stopwatch"].latency),
    }


def _tell(branch: _Branch, part: dict[str, Any], stats: Stats, is_timed: bool) -> None:
    reasons = "".join(f", {n} as {why}" for why, n in stats.edges[branch.frames].reasons.items())
    print(
        f"{branch.prefix and f'Plane {branch.plane}: '}{part['cells']} cells in "
        f"{part['frames_out']} of {part['frames_in']} frames "
        f"({part['dropped']} dropped{reasons}, {part['flagged']} flagged)."
    )
    if not part["cells"]:
        print(f"If {PICTURE} shows cells, check --cell-diameter against their size in pixels.")
    if is_timed:
        latency = part["latency_ms"]
        print(f"From frame to activity: {latency['p50']} ms, and {latency['p99']} ms at p99.")


def _compare_rate(results: dict[str, NDArray[Any]], fps: float) -> None:
    steps = results["frame_index"][-1] - results["frame_index"][0]
    rate = steps / max(results["times"][-1], 1e-9)
    if abs(rate / fps - 1) > _RATE_TOLERANCE:
        print(f"note: Frames came at {rate:.3g} a second, not at --fps {fps:g}.", file=sys.stderr)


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
