"""Saying how a replayed message differs from the recorded one."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ...base.stamp import Stamp
from ...codec.parcel import pack
from ..events import digest_of


class Difference(NamedTuple):
    """Where a replay first left the recording. As text, it is a sentence."""

    time: float
    """Seconds into the recorded run."""
    node: str
    stamp: Stamp | None
    """Of the message concerned or, failing that, of the one in hand."""
    what: str

    def __str__(self) -> str:
        at = f"message {self.stamp.seq} from '{self.stamp.origin}', " if self.stamp else ""
        return f"'{self.node}', at {at}{self.time:.3f} s into the run: {self.what}"


def describe(where: str, recorded: Any, replayed: Any) -> str:
    """The first part in which two unequal values differ."""
    before, after = _parts(recorded), _parts(replayed)
    if before and after and before.keys() == after.keys():
        for key in before:
            if digest_of(pack(before[key])) != digest_of(pack(after[key])):
                return describe(where + key, before[key], after[key])
    if isinstance(recorded, np.ndarray) and isinstance(replayed, np.ndarray):
        if (recorded.shape, recorded.dtype) != (replayed.shape, replayed.dtype):
            forms = [f"{array.dtype}{list(array.shape)}" for array in (recorded, replayed)]
            return f"{where} was {forms[0]} and is now {forms[1]}"
        bits = [np.frombuffer(a.tobytes(), f"V{a.itemsize}") for a in (recorded, replayed)]
        unequal = np.flatnonzero(bits[0] != bits[1])
        index = [int(i) for i in np.unravel_index(unequal[0], recorded.shape)]
        return (
            f"{where}{index} was {recorded[*index]} and is now {replayed[*index]} "
            f"({len(unequal)} of {recorded.size} values differ)"
        )
    return f"{where} was {recorded!r:.100} and is now {replayed!r:.100}"


def _parts(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value):
        return {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{number}]": item for number, item in enumerate(value)}
    return None
