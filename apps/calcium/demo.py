"""What `ranvier demo` does: a closed-loop experiment on the virtual microscope."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.operators.calcium import Trigger
from ranvier.pipeline import Graph, GraphError, Histogram, Queue, Run, Stats, notice
from ranvier.sinks import read_results
from ranvier.sinks.calcium.results import RESULTS, STORE
from ranvier.sources import VirtualMicroscope

from ..options import Launch
from ..shell.progress import Status, milliseconds, throughput
from ..shell.session import Session
from . import picture
from .demo_picture import PICTURE, StimulusProtocol, draw_demo, responses
from .graph import add_calcium
from .stopwatch import AfterStartup, add_stopwatch

_FPS = 30.0
_WATCHING = 8.0  # seconds before the loop closes
_TARGETS = 3
_LIGHT = 3.0  # times the tissue's, so that a loop which read it as activity would run away
_STIMULI = "scope.commands.csv"
_FRAMES = "scope.frames->extract.frames"


def run_demo(seconds: float, seed: int, how: Launch) -> None:
    products = RESULTS, STORE, _STIMULI, picture.PICTURE, PICTURE
    with Session("demo", how.out, *products, view=how.view) as session:
        _demonstrate(session, seconds, seed, how)


def _demonstrate(session: Session, seconds: float, seed: int, how: Launch) -> None:
    graph, folder, summary = Graph(), session.folder, session.summary
    scope = graph.add(
        "scope", VirtualMicroscope(fps=_FPS, seconds=seconds, seed=seed, light=_LIGHT)
    )
    branch = add_calcium(
        graph, scope.frames, fps=_FPS, cell_diameter=scope.cell_diameter, out=folder
    )
    trigger = graph.add("trigger", Trigger(threshold=math.inf, refractory=1.0), **branch.placement)
    graph.connect(branch.activity, trigger.activity)
    graph.feedback(trigger.stimuli, scope.stimuli, Queue(8))
    add_stopwatch(graph, branch, AfterStartup(None, scope.decay), "stopwatch")
    protocol: StimulusProtocol | None = None
    results: dict[str, NDArray[Any]] = {}
    lateness, onsets = Histogram(), np.zeros(0, np.intp)

    def status(run: Run, stats: Stats) -> Status:
        nonlocal protocol
        frames = stats.edges[_FRAMES].sent
        if protocol is None and frames >= _WATCHING * _FPS:
            protocol = _close_loop(run, folder)
        stimuli = stats.edges["trigger.stimuli->scope.stimuli"].delivered
        note = f"{stimuli} stimuli" if protocol else "finding cells"
        return Status(frames, round(seconds * _FPS), note)

    def account(_: Run, stats: Stats) -> None:
        nonlocal onsets
        deliveries = session.stimuli.delivered("scope")
        for delivery in deliveries:
            lateness.add(delivery.latency)
        results.update(read_results(folder))
        frames_in, frames_out = stats.edges[_FRAMES].sent, len(results["flagged"])
        onsets = np.searchsorted(results["frame_index"], [each.frame for each in deliveries])
        summary.update(
            throughput("frames", frames_in, frames_out, stats.nodes["stopwatch"].latency),
            cells=len(results["ids"]),
            silent_cells=len(results["silent_ids"]),
            true_cells=scope.cells,
            protocol=protocol and protocol._asdict(),
            stimuli=len(deliveries),
            lit_frames=int(results["hidden"].any(0).sum()),
            stimulus_latency_ms=milliseconds(lateness),
            dff_rise=responses(results, protocol, onsets) if protocol else None,
        )

    session.run(graph, how, "frames", status, account)
    silent = f", and {summary['silent_cells']} more that were silent," * bool(
        summary["silent_cells"]
    )
    print(
        f"Found {summary['cells']} of {scope.cells} cells{silent} in {summary['frames_out']} "
        f"frames, with {summary['dropped']} dropped."
    )
    if results["image"].size:
        picture.draw_results(folder)
    if protocol and (rises := summary["dff_rise"]):
        draw_demo(folder, results, protocol, onsets)
        print(
            f"Cell {protocol.watched} triggered {summary['stimuli']} stimuli at cells "
            f"{', '.join(map(str, protocol.targets))}. They came "
            f"{1e3 * lateness.percentile(50):.1f} ms after the frame, at worst "
            f"{1e3 * lateness.max:.1f} ms; a frame lasts {1e3 / _FPS:.1f} ms.\n"
            f"ΔF/F rose by {rises['targets']:.2f} in the targets, and by {rises['others']:z.2f} "
            f"in the other cells.\nThe stimuli's light hid cells in {summary['lit_frames']} "
            f"frames, and was kept out of their traces. See {PICTURE}."
        )
    elif not session.was_stopped:
        notice("The run ended before a stimulus could be measured; give it more --seconds.")
    if session.view and session.view.has_changed_parameters:
        notice("The trigger was changed on the page, which only the report takes into account.")
    print(f"`ranvier report {folder}` makes a report of the results.")


def _close_loop(run: Run, folder: Path) -> StimulusProtocol | None:
    """Choose cells from the results so far, as an experimenter would, and arm the trigger."""
    results = read_results(folder)
    if len(results["ids"]) < 2 + _TARGETS:
        return None
    order = np.argsort(np.nansum(results["spikes"], axis=1))
    watched, targets = results["ids"][order[-1]], results["ids"][order[:_TARGETS]]
    protocol = StimulusProtocol(int(watched), tuple(targets.tolist()), 0.2)
    with contextlib.suppress(GraphError):  # the movie has just ended
        run.set(
            "trigger",
            cells=protocol.watched,
            targets=protocol.targets,
            threshold=protocol.threshold,
        )
        return protocol
    return None
