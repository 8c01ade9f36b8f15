"""The file in which a store keeps what its rows have no place for. Older stores lack it."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity

DETAILS = "details.bin"
LIGHTS = ("fluorescence", "neuropil")
_HEADER = struct.Struct("<fIIHH")  # offset, ids, hidden ids, and the rows and columns of tiles


class Details(NamedTuple):
    """The rest of one frame's `Activity`."""

    offset: float
    """NaN if it is not known."""
    lights: NDArray[np.float32]
    """One line for each of LIGHTS, by cell id."""
    hidden: NDArray[np.uint32]
    bending: NDArray[np.float32]
    """[2, rows, columns], which is empty if only a shift was corrected."""


NO_DETAILS = Details(
    math.nan, np.zeros((len(LIGHTS), 0), "<f4"), np.zeros(0, "<u4"), np.zeros((2, 0, 0), "<f4")
)


def pack_details(activity: Activity) -> bytes:
    lights = np.full((len(LIGHTS), len(activity.traces)), np.nan, "<f4")
    for line, name in zip(lights, LIGHTS, strict=True):
        if (values := getattr(activity, name)) is not None:
            line[:] = values
    hidden = np.asarray(NO_DETAILS.hidden if activity.hidden is None else activity.hidden, "<u4")
    bent = np.asarray(NO_DETAILS.bending if activity.bending is None else activity.bending, "<f4")
    offset = math.nan if activity.offset is None else activity.offset
    header = _HEADER.pack(offset, lights.shape[1], len(hidden), *bent.shape[1:])
    return b"".join([header, lights.tobytes(), hidden.tobytes(), bent.tobytes()])


def read_details(path: Path) -> Iterator[Details]:
    """As many as are whole."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        left = path.stat().st_size
        while left >= _HEADER.size:
            offset, ids, hidden, *tiles = _HEADER.unpack(file.read(_HEADER.size))
            first = len(LIGHTS) * ids
            size = 4 * (first + hidden + 2 * math.prod(tiles))
            if (left := left - _HEADER.size - size) < 0:
                return
            words = np.frombuffer(file.read(size), "<f4")
            yield Details(
                offset,
                words[:first].reshape(len(LIGHTS), ids),
                words[first : first + hidden].view("<u4"),
                words[first + hidden :].reshape(2, *tiles),
            )
