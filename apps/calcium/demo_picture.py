"""What the demo's stimuli did, in numbers and in a picture."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ranvier.sinks.calcium.results import STORE
from ranvier.sinks.calcium.store import Store

from .picture import draw_contours

PICTURE = "loop.png"
Results = dict[str, NDArray[Any]]
_AROUND = np.arange(-10, 25)  # frames
_COLOURS = {"watched": "tab:blue", "targets": "tab:red", "others": "darkgray"}


class StimulusProtocol(NamedTuple):
    """The demo's experiment: the cell that is watched, and those stimulated when it fires."""

    watched: int
    targets: tuple[int, ...]
    threshold: float


def responses(
    results: Results, protocol: StimulusProtocol, onsets: NDArray[Any]
) -> dict[str, float] | None:
    """The mean ΔF/F in the five frames from a stimulus, less that in the five before."""
    averages = _averages(results, protocol, onsets)
    if len(averages) < len(_COLOURS):
        return None
    zero = -_AROUND[0]
    return {
        group: round(float(mean[zero : zero + 5].mean() - mean[zero - 5 : zero].mean()), 3)
        for group, mean in averages.items()
    }


def draw_demo(
    folder: Path, results: Results, protocol: StimulusProtocol, onsets: NDArray[Any]
) -> None:
    figure = Figure(figsize=(14, 6), layout="constrained")
    axes = figure.subplot_mosaic("AB;AC", width_ratios=[3, 4])
    groups, ids, fps = _groups(results, protocol), results["ids"], results["fps"]
    colours = {int(cell): _COLOURS[group] for group, rows in groups.items() for cell in ids[rows]}
    chosen = [protocol.watched, *protocol.targets]
    draw_contours(axes["A"], Store(folder / STORE).cells(), colours, chosen)
    axes["A"].set_title("When the blue cell fires, the red ones are stimulated")
    seconds = results["times"]
    rows = [*groups["watched"], *groups["targets"]]
    for n, row in enumerate(rows):
        axes["B"].plot(seconds, results["dff"][row] - n, color=colours[ids[row]], linewidth=0.7)
        hidden = results["hidden"][row]
        axes["B"].plot(seconds[hidden], results["dff"][row, hidden] - n, "k.", markersize=3)
    for onset in seconds[onsets[onsets < len(seconds)]].tolist():
        axes["B"].axvline(onset, color="orange", linewidth=0.7, zorder=0)
    axes["B"].set_yticks(-np.arange(len(rows)), [f"cell {cell}" for cell in ids[rows]])
    title = (
        "ΔF/F, 1 apart. Stimuli are orange, and a dot is a frame in which their light hid the cell"
    )
    axes["B"].set(xlabel="seconds", title=title)
    for group, mean in _averages(results, protocol, onsets).items():
        axes["C"].plot(1e3 * _AROUND / fps, mean, color=_COLOURS[group], label=group)
    axes["C"].set(xlabel="ms from the first frame after a stimulus", ylabel="mean ΔF/F")
    axes["C"].legend()
    figure.savefig(folder / PICTURE, dpi=110)


def _groups(results: Results, protocol: StimulusProtocol) -> dict[str, NDArray[Any]]:
    watched, targets = results["ids"] == protocol.watched, np.isin(results["ids"], protocol.targets)
    masks = watched, targets, ~(watched | targets)
    return {group: np.flatnonzero(mask) for group, mask in zip(_COLOURS, masks, strict=True)}


def _averages(results: Results, protocol: StimulusProtocol, onsets: NDArray[Any]) -> Results:
    whole = onsets[(onsets + _AROUND[0] >= 0) & (onsets + _AROUND[-1] < results["dff"].shape[1])]
    averages = {}
    for group, rows in _groups(results, protocol).items():
        trials = results["dff"][rows][:, whole[:, None] + _AROUND].reshape(-1, len(_AROUND))
        if len(trials := trials[np.isfinite(trials).all(1)]):
            averages[group] = trials.mean(0)
    return averages
