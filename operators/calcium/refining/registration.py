"""Putting each frame where the live run put it, since that is where its footprints lie."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ranvier.pipeline import Activity

from ...array_types import Floats
from ..artefacts.hints import Hint
from ..kernels.frame_operations import FrameOps, as_pixels
from ..motion.corrector import MotionCorrector, Registered


class Reregistration:
    """Applies the live run's corrections again.

    A `MotionCorrector` runs beside it for what the results do not hold: the mending of the raw
    frame, the rows that were lit or blanked, and what to put in their place and at the borders.
    With `piecewise`, it also supplies the bending. Given some frames that are `unbent` already, it
    measures against them the bending of those that came before the live run began to correct it.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        cell_diameter: float,
        piecewise: bool,
        unbent: Sequence[Registered] = (),
    ) -> None:
        self._early = MotionCorrector(cell_diameter, piecewise=True)
        for frame in unbent:
            self._early(frame.pixels)
        self._known = unbent[0].warp if unbent else None
        self._corrector = MotionCorrector(cell_diameter, piecewise=piecewise)
        self._ops = FrameOps()
        self._blank = np.zeros(shape, np.float32)
        self.begins = False
        """Whether the last frame showed that those before it were of no use, as dark ones are."""

    def __call__(self, pixels: NDArray[Any] | None, live: Activity) -> Registered:
        self.begins = False
        unusable = Registered(self._blank, live.shift, live.confidence, True, live.index)
        if pixels is None or live.flagged:
            return replace(unusable, warp=live.bending)
        # The live run may have been told of the pulses, and so have seen fainter light.
        hint: Hint | None = None if live.hidden is None else "lit"
        own = self._corrector(pixels, live.index, hint)
        if own.flagged:
            return replace(unusable, warp=live.bending)
        self.begins = own.starts_over or self._corrector._began_with(False)
        warp = own.warp if live.bending is None else live.bending
        further = live.shift[0] - own.shift[0], live.shift[1] - own.shift[1]
        fill = self._move(own.pixels, further, None, own.pixels)
        if warp is None and self._known is not None:
            warp = self._measure_bending(fill, self._known.shape)
        mended, border = self._corrector._mended_again(pixels), self._corrector._border
        moved = self._move(as_pixels(mended), live.shift, warp, fill)
        assert border is not None
        inside = border.cover(moved, fill, (-live.shift[0], -live.shift[1]))
        if (hidden := own.hidden) is not None:
            reach = 0 if warp is None else round(float(np.abs(warp[0]).max()))
            steps = round(further[0]) + np.arange(-reach, reach + 1)
            rows = np.flatnonzero(hidden)[:, None] + steps
            hidden = np.isin(np.arange(len(hidden)), rows)
            moved[hidden] = fill[hidden]
        found = replace(own, pixels=moved, shift=live.shift, confidence=live.confidence)
        return replace(found, warp=warp, hidden=hidden, inside=inside)

    def _measure_bending(self, shifted: Floats, grid: tuple[int, ...]) -> Floats | None:
        """On the live run's grid of tiles, which another diameter may have set."""
        found = self._early(shifted)
        if found.flagged or found.warp is None:
            return None
        field = found.warp + np.array(found.shift, np.float32)[:, None, None]
        zoom = np.divide(grid, field.shape)
        return np.asarray(scipy.ndimage.zoom(field, zoom, order=1, mode="nearest", grid_mode=True))

    def _move(
        self, image: NDArray[Any], shift: tuple[float, float], warp: Floats | None, fill: Floats
    ) -> Floats:
        moved = np.empty_like(fill)
        if warp is None:
            self._ops.resample(image, -shift[0], -shift[1], fill, moved)
        else:
            self._ops.warp(image, -warp - np.array(shift, np.float32)[:, None, None], fill, moved)
        return moved
