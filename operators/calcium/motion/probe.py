"""Telling whether the tissue bends, at a small part of the cost of following it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..kernels.frame_operations import DeviceImage, FrameOps
from .bending import CLEAR_TILE_PEAK, grid_of
from .template import Template, some_of, tiles

_PAIRS, _FEWEST_PAIRS = 12, 4
_EARLY, _EVERY = 48, 16  # each of the first frames is measured, so as to know before the start-up
_RARELY = 64  # frames, while the tissue is plainly rigid
_MEMORY, _FEWEST = 32, 10  # measurements
_WORTH_IT = 0.025  # cell diameters RMS
_CLEAR = 4.0  # standard errors


@dataclass(eq=False)
class BendingProbe:
    """Follows a few pairs of neighbouring tiles, in some of the frames.

    Noise and activity mislead each tile by itself, while bending moves neighbours together. So
    the mean product of their shifts is the power of the bending alone.
    """

    cell_diameter: float
    _tiles: Template | None = None
    """It borrows its pattern, so that no second image has to move to a GPU and back."""
    _power: float = 0.0
    _square: float = 0.0
    _count: int = 0
    _is_rigid: bool = False

    @classmethod
    def of(cls, shape: tuple[int, ...], cell_diameter: float) -> Self | None:
        """None for a frame that has too few tiles to tell."""
        rows, columns = grid_of(shape, cell_diameter)
        return cls(cell_diameter) if rows * (columns // 2) >= _FEWEST_PAIRS else None

    def use(self, ops: FrameOps, pattern: DeviceImage, mean: DeviceImage) -> None:
        rows, columns = grid_of(mean.shape, self.cell_diameter)
        pairs = tiles(mean.shape, rows, columns).reshape(rows, columns, 6)[:, : columns // 2 * 2]
        pairs = pairs.reshape(-1, 2, 6)
        boxes = pairs[some_of(len(pairs), _PAIRS / len(pairs))].reshape(-1, 6)
        everything = np.arange(len(boxes))
        self._tiles = replace(Template.of(ops, pattern, mean, boxes, everything), pattern=None)

    def is_due(self, frames: int) -> bool:
        if self._is_rigid:
            return frames % _RARELY == _EVERY // 2
        return frames >= 4 and (frames < _EARLY or frames % _EVERY == _EVERY // 2)

    def measure(
        self,
        ops: FrameOps,
        pattern: DeviceImage,
        frame: tuple[DeviceImage, float, float],
        position: tuple[float, float],
    ) -> float:
        """The bending in pixels RMS along each axis, or 0 until it is clear and worth undoing."""
        assert self._tiles is not None
        image, level, noise = frame
        starts = np.tile(np.array(position, np.float32), (len(self._tiles.boxes), 1))
        places, strengths = replace(self._tiles, pattern=pattern).climb_each(
            ops, image, level, starts
        )
        is_clear = (strengths > CLEAR_TILE_PEAK * noise).reshape(-1, 2).all(1)
        if is_clear.sum() < _FEWEST_PAIRS:
            return 0.0
        shifts = places.reshape(-1, 2, 2)[is_clear]
        shifts -= shifts.mean((0, 1))
        power = float((shifts[:, 0] * shifts[:, 1]).mean())
        count = self._count = min(self._count + 1, _MEMORY)
        self._power += (power - self._power) / count
        self._square += (power * power - self._square) / count
        error = math.sqrt(max(self._square - self._power**2, 0) / count)
        worth_it = (_WORTH_IT * self.cell_diameter) ** 2
        self._is_rigid = count >= _FEWEST and max(self._power + _CLEAR * error, power) < worth_it
        least = max(worth_it, _CLEAR * error)
        return math.sqrt(self._power) if count >= _FEWEST and self._power > least else 0.0
