"""Undoing the offset between the two directions of a bidirectional scan."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import notice

_REACH = 10  # pixels
_EVERY = 256  # frames, once the first have been measured
_ROWS, _COLUMNS = 32, 512  # that one measurement reads
_KEEP = 0.85  # of the earlier measurements, since the offset drifts as the scanner warms
_CLEAR = 5.0  # standard errors


@dataclass(eq=False)
class ScanOffset:
    """Measures how far the odd rows lie to the right of the even ones, and moves both to meet.

    Each odd row is compared with the rows on both sides of it, so that slanting tissue cancels.
    """

    offset: int = 0
    _frames: int = 0
    _rows: float = 0.0
    _sums: NDArray[np.float64] = field(default_factory=lambda: np.zeros((2, 2 * _REACH + 1)))
    """For each offset, by how much rows fit better than with the one in use, and its square."""

    def __call__(self, pixels: NDArray[Any]) -> NDArray[Any]:
        count = self._frames = self._frames + 1
        is_due = count <= 8 or count & (count - 1) == 0 or count % _EVERY == 0
        if is_due and pixels.shape[1] >= 4 * _REACH:
            self._measure(pixels)
        return self.undo(pixels)

    def undo(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if not self.offset:
            return pixels
        # By whole pixels, which leaves the noise as it is, and by half each, which keeps the place.
        joined, even = np.empty_like(pixels), -(self.offset // 2)
        for first, move in (0, even), (1, even + self.offset):
            _move_left(pixels[first::2], move, joined[first::2])
        return joined

    def _measure(self, pixels: NDArray[Any]) -> None:
        stride = 2 * math.ceil(len(pixels) / (2 * _ROWS))
        odd = np.arange(1 + 2 * self._frames % stride, len(pixels) - 1, stride)
        left = max(pixels.shape[1] - _COLUMNS, 0) // 2
        rows = pixels[[odd - 1, odd, odd + 1], left : left + _COLUMNS].astype(np.float32)
        above, middle, below = rows - rows.mean(2, keepdims=True)
        around = above + below
        # Both ways along the same pixels, so that the ends of the rows favour neither.
        inner, lags = slice(_REACH, -_REACH), range(2 * _REACH + 1)
        moved, moved_around = (
            np.lib.stride_tricks.sliding_window_view(part, len(lags), 1)
            for part in (middle, around)
        )
        fits = np.einsum("yx,yxk->yk", around[:, inner], moved).astype(np.float64)
        fits += np.einsum("yx,yxk->yk", middle[:, inner], moved_around)[:, ::-1]
        gains = fits - fits[:, [self.offset + _REACH]]
        if not np.isfinite(gains).all():
            return
        self._sums = self._sums * [[_KEEP], [_KEEP**2]] + [gains.sum(0), np.square(gains).sum(0)]
        best = int(self._sums[0].argmax())
        if self._sums[0, best] > _CLEAR * math.sqrt(self._sums[1, best]):
            self.offset, self._sums = best - _REACH, 0 * self._sums
            if self.offset:
                side = "right" if self.offset > 0 else "left"
                notice(
                    f"The odd rows lie {abs(self.offset)} pixels to the {side} of the even ones, "
                    "which is corrected. The scanner's line phase would mend it at its source.",
                    topic="scan offset",
                )


def _move_left(rows: NDArray[Any], by: int, out: NDArray[Any]) -> None:
    """The pixels that this brings in are those that were there."""
    width, ahead, behind = rows.shape[1], max(by, 0), max(-by, 0)
    out[:, behind : width - ahead] = rows[:, ahead : width - behind]
    out[:, :behind], out[:, width - ahead :] = rows[:, :behind], rows[:, width - ahead :]
