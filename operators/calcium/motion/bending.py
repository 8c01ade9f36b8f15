"""Telling how the tissue has bent from the noisy shifts of its tiles."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ...array_types import Floats

_TILE = 1.75  # cell diameters; a larger tile bends within itself, which smears its peak
_LEAST_TILE = 20  # pixels
_MEMORY = 300  # frames
CLEAR_TILE_PEAK = 4.0


def grid_of(shape: tuple[int, ...], cell_diameter: float) -> list[int]:
    """How many tiles a frame has, down and across."""
    tile = max(_TILE * cell_diameter, _LEAST_TILE)
    return [max(round(side / tile), min(4, side // 20), 1) for side in shape]


@functools.cache
def _cosines(count: int) -> Floats:
    return np.asarray(scipy.fft.dct(np.eye(count), axis=0, norm="ortho"), np.float32)


@functools.cache
def _bell(count: int) -> Floats:
    """Weights of a tile and of its nearest two on either side."""
    distance = np.abs(np.arange(count) - np.arange(count)[:, None])
    return np.asarray(np.exp(-0.5 * (distance.clip(0, 3) / 0.8) ** 2) * (distance < 3), np.float32)


@dataclass(eq=False)
class Bending:
    """A Wiener filter over the cosine modes of the grid of tiles.

    Tissue bends smoothly, in few modes, while each tile errs by itself, in all modes alike. So
    the typical mode's power is the error, and a mode passes only as far as it stands above that.
    On a rigid movie none does.
    """

    field: Floats
    """[2, rows, columns]: where each tile lay in the last frame, from the mean of them all."""
    power: Floats
    reach: float
    frames: int = 0

    @classmethod
    def of(cls, shape: tuple[int, ...], cell_diameter: float) -> Self:
        field, power = np.zeros((2, 2, *grid_of(shape, cell_diameter)), np.float32)
        return cls(field, power, max(cell_diameter, 6))

    def follow(self, shifts: Floats, peaks: Floats, sharpnesses: Floats) -> tuple[float, float]:
        """Take each tile's (y, x), and return the mean of the result, which `field` leaves out."""
        _, rows, columns = self.field.shape
        precision = np.maximum(sharpnesses, 0) * peaks * peaks * (peaks > CLEAR_TILE_PEAK)
        # A tile that has lost its peak, or shows little but a vessel, leans on its neighbours.
        usual = max(float(precision.mean()), 1e-9)
        trust = np.minimum(2 * precision / usual, 1).reshape(rows, columns)
        seen, down, across = shifts.T.reshape(2, rows, columns), _bell(rows), _bell(columns)
        around = down @ (trust * seen) @ across / (down @ trust @ across + np.float32(1e-3))
        measured = around + trust * (seen - around)
        down, across = _cosines(rows), _cosines(columns)
        modes = down @ measured.clip(-self.reach, self.reach) @ across.T
        self.frames += 1
        squares = modes * modes + np.float32(1e-12)
        self.power += (squares - self.power) / np.float32(min(self.frames, _MEMORY))
        middle = (self.power.size - 1) // 2
        # Where most tiles lean, their errors are smooth too, and only the peaks' heights tell.
        error = max(np.partition(self.power, middle, axis=None)[middle], np.float32(5 / usual))
        # Activity misleads a tile for many frames on end, so a young power is a poor estimate.
        error *= np.float32(1 + 30 / self.frames)
        gain = np.maximum(1 - 2 * error / self.power, 1 - 16 * error / squares).clip(0)
        field = down.T @ (gain * modes) @ across
        mean = field.mean((1, 2))
        self.field = field - mean[:, None, None]
        return float(mean[0]), float(mean[1])
