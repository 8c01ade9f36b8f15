"""What the learner publishes to the per-frame path."""

from dataclasses import dataclass

from ...array_types import Floats, Ints
from ..kernels.demix_kernels import read_cells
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
    warp: Floats | None = None
    """As in `Activity`."""
    time: float | None = None
    """The `Frame`'s, as is `fps`."""
    fps: float | None = None
    retired: Ints | None = None
    """As in `Activity`, as is `hidden`."""
    hidden: Ints | None = None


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
    _retired: Ints | None = None

    def _demix(self, pixels: Floats) -> Floats:
        """The values and background of `Traces`, as two rows."""
        problem = self._demixing
        return read_cells(self._rows, *problem.matrix, self._light, problem.solve(pixels))
