"""The payloads that point cloud sources, operators and writers share."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.errors import InputError

_FAR = 4096.0  # metres; float32 resolves half a millimetre up to here
_ROUND_ORIGIN = 100.0


@dataclass(frozen=True, eq=False)
class Cloud:
    """One scan or tile, in metres with z up."""

    points: NDArray[np.float32]
    """[N, 3], relative to `origin`. A beam with no return keeps its row, as NaN."""
    fields: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays with a row for each point, such as `intensity`. Operators add their results here."""
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    index: int = 0
    """Counts from 0 in the stream, so a gap shows a lost scan."""
    time: float | None = None
    """Seconds on the recording's own clock, if it has one."""
    name: str = ""
    """What to call files made from it."""

    def __post_init__(self) -> None:
        if self.points.shape[1:] != (3,) or self.points.dtype != np.float32:
            raise InputError(
                f"points must be [N, 3] float32, not {self.points.shape} {self.points.dtype}; "
                "Cloud.from_xyz converts other types"
            )
        for name, values in self.fields.items():
            if values.shape[:1] != self.points.shape[:1]:
                raise InputError(f"the field {name} is {values.shape}, for {len(self)} points")

    @classmethod
    def from_xyz(cls, xyz: ArrayLike, fields: dict[str, NDArray[Any]] | None = None) -> Self:
        """From [N, 3] of any precision. Map coordinates lose an origin before they are narrowed."""
        xyz = np.asarray(xyz)
        origin = np.zeros(3)
        if xyz.shape[1:] == (3,) and (np.abs(xyz) > _FAR).any():
            finite = xyz[np.isfinite(xyz).all(axis=1)]
            # Rows of zeros are how some writers mark a missing point.
            if len(finite := finite[finite.any(axis=1)]):
                middle = np.median(finite, axis=0).astype(np.float64)
                origin = np.round(middle / _ROUND_ORIGIN) * _ROUND_ORIGIN
                xyz = xyz - origin
        with np.errstate(over="ignore"):
            points = np.ascontiguousarray(xyz, np.float32)
        x, y, z = origin.tolist()
        return cls(points, fields or {}, (x, y, z))

    def __len__(self) -> int:
        return len(self.points)

    def with_fields(self, **fields: NDArray[Any]) -> Self:
        """The same points, with these fields added or replaced."""
        return dataclasses.replace(self, fields=self.fields | fields)

    def select(self, rows: NDArray[Any]) -> Self:
        """The points that a mask or an array of indices picks, with their fields."""
        fields = {name: values[rows] for name, values in self.fields.items()}
        return dataclasses.replace(self, points=self.points[rows], fields=fields)


@dataclass(frozen=True, eq=False)
class Boxes:
    """An upright box around each cluster of a scan. Row k is cluster k."""

    centres: NDArray[np.float64]
    """[K, 3], with the cloud's origin added."""
    sizes: NDArray[np.float32]
    """[K, 3]: length, width (never more than the length) and height."""
    yaws: NDArray[np.float32]
    """[K]: the length's angle from the x axis, from -π/2 up to π/2."""
    counts: NDArray[np.int64]
    """[K]: points in the cluster."""
    index: int = 0
    time: float | None = None


@dataclass(frozen=True, eq=False)
class Tracks:
    """Who each box of a scan is, row for row."""

    boxes: Boxes
    ids: NDArray[np.int64]
    """[K]. Ids count from 0 and never pass to another object."""
    velocities: NDArray[np.float64]
    """[K, 3], in metres a second in the cloud's frame. NaN at first sight."""
    sightings: NDArray[np.int64]
    """[K]: the scans in which the object has been seen, this one included."""
