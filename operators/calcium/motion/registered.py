"""What motion correction makes of a frame."""

from dataclasses import dataclass

from ...array_types import Floats
from ..artefacts.border import Box
from ..artefacts.counts import CountFault
from ..artefacts.rows import Rows


@dataclass(frozen=True, eq=False)
class Registered:
    """A frame, moved onto the template."""

    pixels: Floats
    """Where the move brought in nothing, they are the template's."""
    shift: tuple[float, float]
    """The correction applied, (y, x) in pixels: the negative of how far the scene had moved."""
    confidence: float
    """How well the frame matched, from 0 to 1, where 1 is as well as frames usually do."""
    flagged: bool
    """The frame is dark, lit, holds NaN or shows another scene. `pixels` is then the template."""
    index: int = 0
    warp: Floats | None = None
    """Where bending is undone, [2, rows, columns]: the further correction (y, x) at the centres
    of equal tiles. It is linear between them."""
    time: float | None = None
    """The `Frame`'s, as is `fps`."""
    fps: float | None = None
    hidden: Rows | None = None
    """If some rows were lit or blanked, which ones. They hold what they showed shortly before."""
    starts_over: bool = False
    """This frame shows that the movie's first few had artefacts, which nothing could tell then."""
    inside: Box | None = None
    """If the frame has a border, the top, bottom, left and right of the rest. The border holds
    the template."""
    count_fault: CountFault | None = None
    """If the raw counts are clipped or coarse, which resampling hides. Few frames are checked."""
