"""Frames with their cells' outlines, and frames with their segments."""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity, Cells, Frame, Segmentation, Stamp

from ...calcium.outlines import LEVEL, outline
from .base import Drawn, Panel, Wish

_LONGEST_SIDE = 768
_LEVELS = 65535
_SHIFTS_KEPT = 256
_MOST_NUMBERED = 300
_DRIFT = 0.4  # pixels by which a centre or a radius may change before its outline does
Shape = tuple[float, float, str]
"""The x and y of the centre, and the outline as SVG points."""


def is_picture(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return False
    is_colour = value.ndim == 3 and value.shape[2] in (1, 3, 4)
    return (value.ndim == 2 or is_colour) and min(value.shape[:2]) >= 4


def encode(pixels: NDArray[Any]) -> Drawn:
    """As whole numbers, so that a browser can change the contrast: offset + gain × level."""
    step = math.ceil(max(pixels.shape[:2]) / _LONGEST_SIDE)
    shown = np.atleast_3d(pixels[::step, ::step])[..., :3]
    offset, gain = 0.0, 1.0
    if shown.dtype not in (np.uint8, np.uint16):
        shown = shown.astype(np.float64)
        is_finite = np.isfinite(shown)
        if is_finite.any():
            offset = float(shown[is_finite].min())
            gain = (float(shown[is_finite].max()) - offset) / _LEVELS or 1.0
        shown = np.rint(np.where(is_finite, shown - offset, 0) / gain).astype(np.uint16)
    height, width, channels = shown.shape
    sample = np.sort(shown[:: height // 96 + 1, :: width // 96 + 1], axis=None, kind="stable")
    least, most = int(shown.min()), int(shown.max())
    low, high = (int(sample[int(share * len(sample))]) for share in (0.005, 0.998))
    levels = {"least": least, "low": low, "high": high if high > low else most, "most": most}
    return {
        "levels": shown,
        "size": (width, height, channels),
        "step": step,
        "offset": offset,
        "gain": gain,
        **{name: offset + gain * level for name, level in levels.items()},
    }


class FramesPanel(Panel):
    """`picks` are the live parameters that a click on a cell may set, as (node, name)."""

    is_moving = True

    def __init__(
        self, title: str, feeds: dict[str, str], activity: str, picks: list[tuple[str, str]]
    ) -> None:
        super().__init__(title, feeds)
        self._about = {"activity": activity, "picks": picks}
        self._frames: deque[Frame] = deque(maxlen=2)
        self._shifts: deque[tuple[int, tuple[float, float]]] = deque(maxlen=_SHIFTS_KEPT)
        self._cells: Cells | None = None
        self._cells_version = 0
        self._traced: Cells | None = None
        self._shapes: dict[int, Shape] = {}
        self._measures: dict[int, list[float]] = {}
        """The centre and radius that each cell had when it was outlined."""

    def frame(self, _: Stamp, frame: Frame) -> None:
        if not self._frames:  # cells that came earlier have not been shown
            self._cells_version = self.version
        self._frames.append(frame)

    def activity(self, _: Stamp, activity: Activity) -> None:
        self._shifts.append((activity.index, activity.shift))

    def cells(self, _: Stamp, cells: Cells) -> None:
        self._cells, self._cells_version = cells, self.version

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if not self._frames:
            return None
        # The tissue is moved under its outlines, so a frame waits a moment for its own shift.
        shifts = dict(self._shifts)
        frame = next((f for f in reversed(self._frames) if f.index in shifts), self._frames[-1])
        shift = shifts.get(frame.index, self._shifts[-1][1] if shifts else (0, 0))
        drawn: Drawn = {"kind": "frames", "picture": encode(frame.pixels), **self._about}
        drawn["caption"] = f"frame {frame.index}"
        if self._shifts:
            drawn["shift"] = np.nan_to_num(shift).tolist()
            drawn["caption"] += " · corrected by y {:+.1f}, x {:+.1f} px".format(*drawn["shift"])
        if self._cells is not None and self._cells_version > after:
            drawn["cells"] = self._trace(self._cells)
        return drawn

    def _trace(self, cells: Cells) -> dict[int, Shape]:
        """Outlining is dear, so it is only for cells that are new or have changed."""
        if cells is not self._traced:
            known, self._shapes, self._traced = self._shapes, {}, cells
            before, self._measures = self._measures, {}
            patches = cells.patches
            areas = (patches > LEVEL * patches.max((1, 2), keepdims=True, initial=0)).sum((1, 2))
            measures = np.column_stack([cells.centres, np.sqrt(areas / np.pi)]).tolist()
            for row, (cell, measure) in enumerate(zip(cells.ids.tolist(), measures, strict=True)):
                if cell in known and math.dist(measure, before[cell]) < _DRIFT:
                    self._shapes[cell], self._measures[cell] = known[cell], before[cell]
                else:
                    self._shapes[cell], self._measures[cell] = _shape(cells, row), measure
        return self._shapes


def _shape(cells: Cells, row: int) -> Shape:
    points = outline(cells.patches[row], cells.corners[row])[::2].tolist()
    y, x = np.nan_to_num(cells.centres[row]).tolist()
    return round(x, 1), round(y, 1), " ".join(f"{x:.1f},{y:.1f}" for y, x in points)


class SegmentsPanel(Panel):
    is_moving = True
    _latest: Segmentation | None = None

    def take(self, _: Stamp, segmentation: Segmentation) -> None:
        self._latest = segmentation

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if self._latest is None:
            return None
        frame, labels = self._latest.frame, self._latest.labels
        picture = encode(frame.pixels)
        shown = labels[:: picture["step"], :: picture["step"]]
        y, x = np.nonzero(shown)
        ids, rows, areas = np.unique(shown[y, x], return_inverse=True, return_counts=True)
        centres = np.stack([np.bincount(rows, y), np.bincount(rows, x)], axis=1) / areas[:, None]
        count = len(ids) if picture["step"] == 1 else len(np.unique(labels[labels > 0]))
        return {
            "kind": "segments",
            "caption": f"frame {frame.index} · {count} objects",
            "picture": picture,
            "labels": shown.astype(np.int32),
            "ids": ids.tolist() if len(ids) <= _MOST_NUMBERED else [],
            "centres": centres.astype(np.float32),
        }
