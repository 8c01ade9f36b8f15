"""What `ranvier demo` does: a closed-loop experiment on the virtual microscope."""

import contextlib
from pathlib import Path
from typing import Literal

import numpy as np

from ranvier.operators.calcium import Trigger
from ranvier.operators.calcium.demixer import startup_frames
from ranvier.pipeline import Graph, GraphError, Histogram, Queue, Run, Stats, Stimulus, Tap, launch
from ranvier.sinks import read_results
from ranvier.sinks.actuators.log import CommandLog, Outcome, as_text
from ranvier.sinks.calcium.results import RESULTS, STORE
from ranvier.sources import VirtualMicroscope
from ranvier.sources.virtual.microscope import Delivery

from ..session import Status, follow, milliseconds, open_view, prepare_folder, write_summary
from .demo_picture import PICTURE, Protocol, draw_demo, responses
from .graph import add_calcium
from .picture import draw_results
from .stopwatch import add_stopwatch

_FPS = 30.0
_WATCHING = 8.0  # seconds before the loop closes
_TARGETS = 3
_NEVER = 1e9
_MOST_STIMULI = 1 << 14  # every other frame of the longest demo, and more
_STIMULI = "scope.commands.csv"
_FRAMES = "scope.frames->extract.frames"


def run_demo(
    seconds: float,
    out: Path | None,
    engine: Literal["ray", "inline"],
    seed: int,
    record: Path | None,
    address: str | None,
    view: bool,
) -> None:
    folder = prepare_folder(out, "demo", RESULTS, STORE, _STIMULI)
    graph = Graph()
    scope = graph.add("scope", VirtualMicroscope(fps=_FPS, seconds=seconds, seed=seed))
    branch = add_calcium(graph, scope.frames, fps=_FPS, out=folder)
    trigger = graph.add("trigger", Trigger(threshold=_NEVER, refractory=1.0), **branch.placement)
    graph.connect(branch.activity, trigger.activity)
    graph.feedback(trigger.stimuli, scope.stimuli, Queue(8))
    add_stopwatch(graph, branch, startup_frames(_FPS, scope.decay), "stopwatch")
    graph.tap(scope.deliveries, _MOST_STIMULI)
    graph.tap(trigger.stimuli, _MOST_STIMULI)
    protocol: Protocol | None = None

    def status(stats: Stats) -> Status:
        nonlocal protocol
        frames = stats.edges[_FRAMES].sent
        if protocol is None and frames >= _WATCHING * _FPS:
            protocol = _close_loop(run, folder)
        stimuli = stats.edges["trigger.stimuli->scope.stimuli"].delivered
        note = f"{stimuli} stimuli" if protocol else "finding cells"
        return Status(frames, round(seconds * _FPS), note)

    with (
        open_view(view) as page,
        launch(graph, engine=engine, address=address, record=record) as run,
    ):
        completed = follow(run, "frames", status, page)
    deliveries, stats, results = list(run.tap(scope.deliveries)), run.stats(), read_results(folder)
    _log_stimuli(folder / _STIMULI, run.tap(trigger.stimuli), deliveries)
    lateness = Histogram()
    for delivery in deliveries:
        lateness.add(delivery.latency)
    frames_in, frames_out = stats.edges[_FRAMES].sent, len(results["flagged"])
    onsets = np.searchsorted(results["frame_index"], [delivery.frame for delivery in deliveries])
    rises = responses(results, protocol, onsets) if protocol else None
    summary = {
        "completed": completed,
        "frames_in": frames_in,
        "frames_out": frames_out,
        "dropped": frames_in - frames_out,
        "cells": len(results["ids"]),
        "true_cells": scope.cells,
        "latency_ms": milliseconds(stats.nodes["stopwatch"].latency),
        "protocol": protocol and protocol._asdict(),
        "stimuli": len(deliveries),
        "stimulus_latency_ms": milliseconds(lateness),
        "dff_rise": rises,
    }
    write_summary(folder, summary, stats)
    print(
        f"Found {summary['cells']} of {scope.cells} cells in {frames_out} frames, "
        f"with {summary['dropped']} dropped."
    )
    if results["image"].size:
        draw_results(folder)
    if protocol and rises:
        draw_demo(folder, results, protocol, onsets)
        print(
            f"Cell {protocol.watched} triggered {len(deliveries)} stimuli at cells "
            f"{', '.join(map(str, protocol.targets))}. They came "
            f"{1e3 * lateness.percentile(50):.1f} ms after the frame, at worst "
            f"{1e3 * lateness.max:.1f} ms; a frame lasts {1e3 / _FPS:.1f} ms.\n"
            f"ΔF/F rose by {rises['targets']:.2f} in the targets, and by {rises['others']:.2f} "
            f"in the other cells. See {PICTURE}."
        )
    else:
        print("The run ended before a stimulus could be measured; give it more --seconds.")
    if page and page.has_changed_parameters:
        print("The trigger was changed on the page, which only the report takes into account.")
    print(f"Results are in {folder}; `ranvier report {folder}` makes a report of them.")


def _log_stimuli(path: Path, stimuli: Tap[Stimulus], deliveries: list[Delivery]) -> None:
    """As an actuator would have. A stimulus that came after the last frame had no delivery."""
    with contextlib.closing(CommandLog(path, is_resumed=False)) as log:
        for delivery, stimulus in zip(deliveries, stimuli, strict=False):
            assert stimuli.stamp
            time = stimuli.stamp.time + delivery.latency
            log.write(Outcome("sent", "", as_text(stimulus), time, delivery.latency), stimuli.stamp)


def _close_loop(run: Run, folder: Path) -> Protocol | None:
    """Choose cells from the results so far, as an experimenter would, and arm the trigger."""
    results = read_results(folder)
    if len(results["ids"]) < 2 + _TARGETS:
        return None
    order = np.argsort(np.nansum(results["spikes"], axis=1))
    watched, targets = results["ids"][order[-1]], results["ids"][order[:_TARGETS]]
    protocol = Protocol(int(watched), tuple(targets.tolist()), 0.2)
    with contextlib.suppress(GraphError):  # the movie has just ended
        run.set(
            "trigger",
            cells=protocol.watched,
            targets=protocol.targets,
            threshold=protocol.threshold,
        )
        return protocol
    return None
