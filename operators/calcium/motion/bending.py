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
_SHAPES = 6
_RETURN = 0.2
_RENEW_EVERY = 4  # frames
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

    Breath and pulse bend tissue in the same few shapes again and again. Those are learned and
    taken out first, since each gathers what is too weak to pass in any one mode.
    """

    field: Floats
    """[2, rows, columns]: where each tile lay in the last frame, from the mean of them all."""
    power: Floats
    reach: float
    frames: int = 0
    shapes: Floats | None = None
    """[modes, shapes], orthonormal: the principal components of the modes."""
    products: Floats | None = None
    """The mean product of the modes with each shape's amount, which is the next power iteration."""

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
        trust = np.minimum(3 * precision / usual, 1).reshape(rows, columns)
        moves = shifts.T.reshape(2, rows, columns) - self.field
        down, across = _bell(rows), _bell(columns)
        around = down @ (trust * moves) @ across / (down @ trust @ across + np.float32(1e-3))
        # Its own last place counts for less and less, so that a lost tile cannot stay astray.
        measured = self.field + around + trust * (moves - around)
        smooth = down @ (trust * measured) @ across / (down @ trust @ across + np.float32(1e-3))
        measured += np.float32(_RETURN) * (1 - trust) * (smooth - measured)
        down, across = _cosines(rows), _cosines(columns)
        modes = down @ measured.clip(-self.reach, self.reach) @ across.T
        middle = (self.power.size - 1) // 2
        # Where most tiles lean, their errors are smooth too, and only the peaks' heights tell.
        error = max(np.partition(self.power, middle, axis=None)[middle], np.float32(5 / usual))
        self.frames += 1
        # Activity misleads a tile for many frames on end, so a young power is a poor estimate.
        error *= np.float32(1 + 30 / self.frames)
        rate = np.float32(1 / min(self.frames, _MEMORY))
        known, certainty = self._in_known_shapes(modes, error, rate)
        modes -= known
        squares = modes * modes + np.float32(1e-12)
        self.power += (squares - self.power) * rate
        # The error counts twice until the tissue is sure to bend.
        gain = np.maximum(1 - (2 - certainty) * error / self.power, 1 - 16 * error / squares).clip(
            0
        )
        field = down.T @ (known + gain * modes) @ across
        mean = field.mean((1, 2))
        self.field = field - mean[:, None, None]
        return float(mean[0]), float(mean[1])

    def _in_known_shapes(
        self, modes: Floats, error: np.float32, rate: np.float32
    ) -> tuple[Floats, float]:
        """The part of the modes that they explain, and how sure the first is, from 0 to 1."""
        modes = modes.ravel()
        if self.shapes is None or self.products is None:
            order = np.indices(self.field.shape)[1:].sum(0).argsort(axis=None, kind="stable")
            smoothest = order[: min(_SHAPES, len(order) // 4)]
            self.shapes = np.float32(1) * (np.arange(len(modes))[:, None] == smoothest)
            self.products = np.float32(1e-3) * self.shapes
        amounts = modes @ self.shapes
        powers = np.einsum("ms,ms->s", self.shapes, self.products)
        # Shapes that were learned from errors alone hold a few times their power.
        gains = 1 - (4 * error / powers.clip(4 * error)) ** 2
        known = (self.shapes @ (amounts * gains)).reshape(self.field.shape)
        products: Floats = self.products
        products += (modes[:, None] * amounts - products) * min(rate, np.float32(0.5))
        if self.frames % _RENEW_EVERY == 0:
            shapes, triangle = np.linalg.qr(products)
            self.shapes = np.where(triangle.diagonal() < 0, -shapes, shapes)
        return np.asarray(known, np.float32), float(gains.max(initial=0))
