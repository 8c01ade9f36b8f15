"""What the learner publishes."""

from dataclasses import dataclass

import numpy as np

from ..kernels import Floats, Ints
from .demixing import Demixing


@dataclass(frozen=True, eq=False)
class Footprints:
    """The cells known so far. Ids count from 0 and are never used again."""

    version: int
    ids: Ints
    """The cells of today, in rising order. The properties below follow it."""
    _rows: Ints
    """For each id ever given, its unknown in the problem: the survivor's after a merge, else -1."""
    _light: Floats
    """For each footprint, the resting light of the pixels that it covers, above the camera's offset."""
    _resting: Floats
    _demixing: Demixing

    @property
    def shape(self) -> tuple[int, int]:
        """The frames' height and width."""
        height, width = self._resting.shape
        return height, width

    @property
    def resting_image(self) -> Floats:
        """The view when no cell is active."""
        return self._resting

    @property
    def corners(self) -> Ints:
        """[K, 2]: the (y, x) of each patch's first pixel."""
        return self._demixing.corners[self._rows[self.ids]]

    @property
    def patches(self) -> Floats:
        """[K, P, P]: non-negative weights, about 1 on the cell's body."""
        return self._demixing.patches[self._rows[self.ids]]

    @property
    def centres(self) -> Floats:
        """[K, 2]: each centre of mass, as (y, x) in a registered frame."""
        patches = self.patches
        steps = np.arange(patches.shape[1])
        moments = [(patches.sum(axis) * steps).sum(1) for axis in (2, 1)]
        inside = np.stack(moments, 1) / patches.sum((1, 2))[:, None]
        return np.asarray(self.corners + inside, np.float32)

    def demix(self, pixels: Floats) -> tuple[Floats, Floats]:
        """A registered frame's non-negative trace, and the background under it, for each id.

        Their sum is the cell's fluorescence above the camera's offset. Retired ids get NaN.
        """
        count, problem = len(self._light), self._demixing
        both = np.full((2, count + 1), np.nan, np.float32)
        both[0, :count] = problem.solve(pixels)[:count] - problem.floors[:count]
        both[1, :count] = self._light + problem.floors[:count]
        return both[0, self._rows], both[1, self._rows]
