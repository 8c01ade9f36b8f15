"""The payloads that image segmenters send to trackers, triggers and files."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .frame import Frame


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A frame and the objects found in it."""

    frame: Frame
    labels: NDArray[np.int32]
    """The frame's rows by columns: 0 on the background, and elsewhere the object's id."""


@dataclass(frozen=True, eq=False)
class Measurements:
    """A table of one frame's objects."""

    index: int
    """The frame's, as is `time`."""
    time: float | None
    columns: dict[str, NDArray[Any]]
    """Each has a row per object. `id`, which rises, `y`, `x` and `at_edge` are always there."""
