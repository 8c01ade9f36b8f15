"""The payload that cameras, microscopes and movie files share."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Frame:
    """One image of one channel and plane."""

    pixels: NDArray[Any]
    """Rows by columns, in native byte order."""
    index: int = 0
    """Counts from 0 in the acquisition, so a gap shows a lost frame."""
    time: float | None = None
    """Seconds on the instrument's own clock, if it has one."""
    fps: float | None = None
    """Frames a second of its stream, if the source knows."""
