"""A bird's-eye picture of the last scan: ground, clusters, boxes and the tracks' trails."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

PICTURE = "birds_eye.png"
_TRAIL = 20  # scans
_MOST_POINTS = 400_000
_NUMBERED = 40
_PLAIN = {"ground": "#d9d2c0", "in no cluster": "#555555"}
_CATEGORIES = {"ground": "#d9d2c0", "vegetation": "#2e8b3d", "building": "#c8452f"}
_Scan = dict[str, NDArray[Any]]


def draw_scans(files: Sequence[Path], picture: Path) -> None:
    """`files` are the results of the scans that have points, in order."""
    figure = Figure(figsize=(11, 10), layout="constrained")
    if not files:
        figure.text(0.5, 0.5, "The scans hold no points.", ha="center")
    else:
        with np.load(files[-1]) as stored:
            scan = dict(stored)
        panels = 1 + ("category" in scan)
        figure.set_figwidth(1 + 10 * panels)
        axes = figure.subplots(1, panels, squeeze=False)[0]
        colours = colormaps["tab10"](np.array([0, 1, 2, 3, 4, 5, 6, 8, 9])[scan["track_ids"] % 9])
        palette = np.vstack([colours, to_rgba_array(list(_PLAIN.values()))])
        _draw_points(axes[0], scan, palette[np.where(scan["ground"], -2, scan["cluster"])], _PLAIN)
        _draw_boxes(axes[0], scan, colours)
        axes[0].add_collection(LineCollection(_trails(files, scan), colors="k"), autolim=False)
        title = f"{files[-1].stem}: {len(colours)} clusters, with track ids and trails"
        axes[0].set_title(title, parse_math=False)
        if "category" in scan:
            palette = to_rgba_array(list(_CATEGORIES.values()))
            _draw_points(axes[1], scan, palette[scan["category"]], _CATEGORIES)
            axes[1].set_title("The segmenter's categories")
    figure.savefig(picture, dpi=110)


def _draw_points(axes: Axes, scan: _Scan, colours: NDArray[Any], key: dict[str, str]) -> None:
    points = scan["points"]
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))[:: len(points) // _MOST_POINTS + 1]
    rows = rows[np.argsort(points[rows, 2])]
    if len(rows):
        area = 3 + 2e4 / (len(rows) + 1e3)
        axes.scatter(points[rows, 0], points[rows, 1], area, colours[rows], lw=0)
        low, high = np.percentile(points[rows, :2], [0.5, 99.5], axis=0)
        middle, reach = (low + high) / 2, 0.54 * (high - low).max() + 0.1
        axes.set(xlim=middle[0] + [-reach, reach], ylim=middle[1] + [-reach, reach], aspect=1)
    x, y = (f" from {start:.0f}" if start else "" for start in scan["origin"][:2])
    axes.set(xlabel=f"x, metres{x}", ylabel=f"y, metres{y}")
    axes.legend(handles=[Patch(color=c, label=name) for name, c in key.items()], loc="upper right")


def _draw_boxes(axes: Axes, scan: _Scan, colours: NDArray[Any]) -> None:
    centres, sizes = (scan["box_centres"] - scan["origin"])[:, :2], scan["box_sizes"]
    square = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2
    turned = square.real * sizes[:, :1] + 1j * square.imag * sizes[:, 1:2]
    turned *= np.exp(1j * scan["box_yaws"])[:, None]
    corners = centres[:, None] + np.stack([turned.real, turned.imag], axis=-1)
    outlines = PolyCollection(list(corners), facecolors="none", edgecolors=colours, linewidths=0.7)
    axes.add_collection(outlines, autolim=False)
    for k in np.argsort(-np.bincount(scan["cluster"] + 1)[1:])[:_NUMBERED]:
        where = centres[k, 0], centres[k, 1]
        label = axes.annotate(str(scan["track_ids"][k]), where, (3, 3), textcoords="offset points")
        label.set(fontsize=8, in_layout=False)


def _trails(files: Sequence[Path], last: _Scan) -> list[NDArray[Any]]:
    places = defaultdict(list)
    for file in files[-_TRAIL:]:
        with np.load(file) as scan:
            for track, centre in zip(scan["track_ids"], scan["box_centres"], strict=True):
                places[track].append((centre - last["origin"])[:2])
    return [np.array(places[track]) for track in last["track_ids"]]
