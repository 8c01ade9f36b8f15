"""A sheet of frames from the whole run, with each object outlined in its id's colour."""

import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Segmentation

_MOST_PANELS = 6
_LONGEST_SIDE = 1536
_PANEL_SIDE = 768
_MOST_NUMBERED = 120


class _Panel(NamedTuple):
    """One frame of the sheet, cut down to the size at which it is drawn."""

    title: str
    pixels: NDArray[Any]
    labels: NDArray[np.int32]


class Overlay:
    """Keeps a few evenly spaced frames and the last, however long the run."""

    def __init__(self) -> None:
        self._spaced: list[_Panel] = []
        self._last: Segmentation | None = None
        self._count, self._spacing = 0, 1

    def add(self, objects: Segmentation) -> None:
        if self._last is not None and (self._count - 1) % self._spacing == 0:
            self._spaced.append(_panel(self._last))
            if len(self._spaced) == _MOST_PANELS:
                self._spaced, self._spacing = self._spaced[::2], 2 * self._spacing
        self._last = objects
        self._count += 1

    def save(self, file: BinaryIO) -> None:
        """As a PNG, once a frame has been added."""
        from matplotlib.figure import Figure

        assert self._last is not None
        panels = [*self._spaced, _panel(self._last)]
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = math.ceil(len(panels) / columns)
        side = 10 if len(panels) == 1 else 6.4
        tallest = max(min(p.labels.shape[0] / p.labels.shape[1], 1) for p in panels)
        figure = Figure((side * columns, (side * tallest + 0.5) * rows), layout="constrained")
        for number, panel in enumerate(panels, 1):
            _draw(figure.add_subplot(rows, columns, number), panel)
        figure.savefig(file, format="png", dpi=120)


def _panel(objects: Segmentation) -> _Panel:
    step = math.ceil(max(objects.labels.shape) / _LONGEST_SIDE)
    count = np.count_nonzero(np.unique(objects.labels))
    pixels, labels = (a[::step, ::step].copy() for a in (objects.frame.pixels, objects.labels))
    return _Panel(f"frame {objects.frame.index}: {count} object(s)", pixels, labels)


def _draw(axes: Any, panel: _Panel) -> None:
    from matplotlib.colors import hsv_to_rgb
    from scipy import ndimage

    shown: NDArray[Any] = np.nan_to_num(
        np.atleast_3d(panel.pixels)[..., :3].astype(np.float32), posinf=0, neginf=0
    )
    low, high = np.percentile(shown, [0.2, 99.9])
    shown = np.clip((shown - low) / (high - low or 1), 0, 1) * np.ones(3, np.float32)
    # Enlarged first, so that an outline is thin beside a small object.
    times = max(_PANEL_SIDE // max(panel.labels.shape), 1)
    shown, labels = (a.repeat(times, 0).repeat(times, 1) for a in (shown, panel.labels))
    is_rim = (labels > 0) & (ndimage.morphological_gradient(labels, size=5) > 0)
    hues = labels[is_rim] * 0.618034 % 1
    shown[is_rim] = hsv_to_rgb(
        np.column_stack([hues, np.full_like(hues, 0.85), np.ones_like(hues)])
    )
    axes.imshow(shown)
    axes.set_title(panel.title)
    axes.set_axis_off()
    y, x = np.nonzero(labels)
    ids, first, owner = np.unique(labels[y, x], return_index=True, return_inverse=True)
    if len(ids) <= _MOST_NUMBERED:
        middles = np.bincount(owner, x) / np.bincount(owner)
        box = {"facecolor": "black", "alpha": 0.5, "pad": 0.5, "linewidth": 0}
        style = {"color": "white", "size": 6, "ha": "center", "va": "bottom", "bbox": box}
        for label, top, middle in zip(ids, y[first], middles, strict=True):
            axes.text(middle, max(top - 2, len(labels) / 50), str(label), **style)
