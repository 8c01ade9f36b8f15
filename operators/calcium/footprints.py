"""What the learner publishes to the per-frame path."""

from dataclasses import dataclass

import numpy as np

from ..kernels import Floats, Ints
from .demixing import Demixing


@dataclass(frozen=True, eq=False)
class Traces:
    """One frame's amounts, indexed by cell id."""

    values: Floats
    """Non-negative, in the movie's units."""
    background: Floats
    """The other light on the cell. With `values`, all its light above the camera's offset."""
    centres: Floats
    index: int
    shift: tuple[float, float]
    confidence: float
    flagged: bool


@dataclass(frozen=True, eq=False)
class Footprints:
    """One version of all that is needed to demix a frame. Its other fields are private."""

    version: int
    _rows: Ints
    """For each id ever given, its unknown in the problem: the survivor's after a merge, or -1."""
    _centres: Floats
    _light: Floats
    """For each footprint, the resting light of its pixels, above the camera's offset."""
    _demixing: Demixing

    def _demix(self, pixels: Floats) -> Floats:
        """The values and background of `Traces`, as two rows."""
        count, problem = len(self._light), self._demixing
        solution = problem.solve(pixels)
        table = np.full((2, count + 1), np.nan, np.float32)
        table[0, :count] = solution[:count]
        table[1, :count] = self._light + problem.background_under(solution)
        return table.take(self._rows, axis=1)
