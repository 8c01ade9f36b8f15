"""Online spike inference."""

import functools
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ranvier.pipeline import InputError
from ranvier.pipeline.model.parameters import require_positive

from ...array_types import Floats
from ..kernels.trace_kernels import NOISE_FIELDS, step_oasis, with_rows

LONGEST_DELAY = 100
_RISE = 0.05  # the time constant of the rise, as a share of the decay


@dataclass(eq=False)
class Oasis:
    """Online spike inference: a sample of every ΔF/F trace gives the spikes of `delay` ago.

    A spike is the non-negative jump in ΔF/F that an exponential decay does not explain. A trace
    gives NaN until its first number; after that, NaN counts as a missing sample.

    >>> oasis = Oasis(fps=10, decay=0.3, delay=1)
    >>> spikes = [oasis([value])[0] for value in [0, 0, 0, 1, 0.72, 0.51, 0.37]]
    >>> int(np.argmax(spikes)) - oasis.delay
    3

    After Friedrich, Zhou and Paninski (2017), "Fast online deconvolution of calcium imaging data".
    """

    fps: float
    decay: float = 0.5
    """The indicator's time constant, in seconds."""
    delay: int = 2
    newest: Floats = field(init=False, repr=False)
    """The first estimate for the sample of the last call, which later samples may revise."""
    _state: Floats = field(init=False, repr=False)
    _pools: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        require_positive(fps=self.fps, decay=self.decay)
        if self.delay not in range(LONGEST_DELAY + 1):
            raise InputError(f"delay must be from 0 to {LONGEST_DELAY} frames, not {self.delay}")
        self.newest = np.zeros(0, np.float32)
        self._state = np.zeros((0, NOISE_FIELDS + 1), np.float32)
        self._pools = np.zeros((0, 2 * (int(self.delay) + 16), 4), np.float32)

    def __call__(self, dff: ArrayLike) -> Floats:
        values = np.ascontiguousarray(dff, np.float32).ravel()
        if len(values) > len(self._state):
            self._state = with_rows(self._state, len(values))
            self._pools = with_rows(self._pools, len(values))
        spikes = step_oasis(values, *self._constants, self._state, self._pools)
        self.newest = spikes[0]
        settled: Floats = spikes[1]
        return settled

    @functools.cached_property
    def _constants(self) -> tuple[float, float, Floats]:
        """The fall in one sample, the penalty, and the shares of `next_spikes`."""
        samples = self.decay * self.fps
        fall = math.exp(-1 / samples)
        # Lowering every sample by this many deviations is the L1 penalty on spikes.
        penalty = 2 * math.sqrt(1 - fall * fall)
        # An indicator takes time to rise, so a spike shows, ever less, in the next samples too.
        shares = np.exp(np.arange(-self.delay, 1) / (_RISE * samples))
        return fall, penalty, (shares / shares.sum()).astype(np.float32)
