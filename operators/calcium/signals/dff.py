"""Causal ΔF/F."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ranvier.pipeline.model.parameters import require_positive

from ...array_types import Floats
from ..kernels.trace_kernels import NOISE_FIELDS, step_dff, with_rows

_BLOCKS = 240
_FIELDS = NOISE_FIELDS + 7


@dataclass(eq=False)
class DeltaF:
    """Causal ΔF/F. Call it with one sample of every trace. Later calls may bring more traces.

    The baseline is the level of the quiet moments in the last `window` seconds, so it follows
    bleaching. It holds through activity that fills up to four fifths of them, and through a spell
    below rest of up to a tenth. The divisor is the size of baseline plus background, and at least
    three times the noise, so a rise stays positive and finite when the baseline is negative or
    near zero. NaN gives NaN and changes nothing.

    >>> dff = DeltaF(fps=10)
    >>> [round(float(dff([value])[0]), 2) for value in [100] * 50 + [110]][-2:]
    [0.0, 0.1]
    """

    fps: float
    window: float = 90.0
    _state: Floats = field(init=False, repr=False)
    _ring: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require_positive(fps=self.fps, window=self.window)
        self._state = np.zeros((0, _FIELDS), np.float32)
        self._ring = np.zeros((0, max(min(_BLOCKS, round(self.window * self.fps)), 1)), np.float32)

    def __call__(
        self, values: ArrayLike, background: ArrayLike = 0.0, resting: ArrayLike = np.nan
    ) -> Floats:
        """`background` is light that counts towards F but is not in `values`.

        `resting` is a first guess at the baseline, for a trace that may begin in a transient.
        """
        table = np.empty((3, np.size(values)), np.float32)
        table[0], table[1], table[2] = values, background, resting
        if self._state.shape != (table.shape[1], _FIELDS):
            self._state, self._ring = self._with_room(table.shape[1])
        return step_dff(table[0], table[1], table[2], self._block, self._state, self._ring)

    def _with_room(self, traces: int) -> tuple[Floats, Floats]:
        state = self._state
        if state.shape[1] < _FIELDS:  # from an old recording's snapshot
            state = np.pad(state, [(0, 0), (0, _FIELDS - state.shape[1])])
        return with_rows(state, traces), with_rows(self._ring, traces)

    @property
    def _block(self) -> int:
        """Samples in each mean of the ring."""
        return max(round(self.window * self.fps / self._ring.shape[1]), 1)
