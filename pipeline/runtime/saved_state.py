"""A node's state in pieces, so that a snapshot copies and sends only what has changed."""

import dataclasses
from collections import Counter
from typing import Any, Self

import numpy as np

from ..codec.parcel import RECORD_CLASSES, Parcel, describe_dtype, pack, read_dtype, rebuild
from .opaque import Opaque

_PIECE = 256 << 10
_SMALL = 8 << 10
"""Bytes of an array that costs less to send again than to keep track of."""
_Form = tuple[tuple[int, ...], str, int]
"""Shape, dtype, and how many such arrays came before. It finds an array in the last snapshot."""


@dataclasses.dataclass(frozen=True)
class SavedState:
    """What a node's `snapshot()` returned, or its difference from the time before."""

    outline: Opaque[tuple[Any, dict[int, type], list[tuple[Any, Any, bytes | None]]]]
    """The tree, its classes, and each array's shape, dtype and, if it is small, bytes."""
    pieces: dict[_Form, list[bytes]]
    """Each large array's bytes. In a difference, a piece that has not changed is empty."""

    @classmethod
    def of(cls, parcel: Parcel, last: Self | None) -> Self:
        arrays, pieces, seen = [], {}, Counter[Any]()
        for array in parcel.arrays:
            small = array.tobytes() if array.nbytes <= _SMALL else None
            arrays.append((array.shape, describe_dtype(array.dtype), small))
            if small is None:
                kind = array.shape, array.dtype.str
                form = *kind, seen[kind]
                seen[kind] += 1
                data = np.ravel(array).view(np.uint8).data
                parts = [data[start : start + _PIECE] for start in range(0, len(data), _PIECE)]
                before = (last and last.pieces.get(form)) or [b""] * len(parts)
                # startswith is a plain memcmp, where == on a view goes byte by byte.
                pairs = zip(before, parts, strict=True)
                pieces[form] = [old if old.startswith(new) else bytes(new) for old, new in pairs]
        classes = {number: RECORD_CLASSES[number] for number in parcel.records}
        return cls(Opaque((parcel.tree, classes, arrays)), pieces)

    def minus(self, last: Self) -> Self:
        pieces = dict(self.pieces)
        for form in pieces.keys() & last.pieces.keys():
            pairs = zip(last.pieces[form], pieces[form], strict=True)
            pieces[form] = [b"" if new is old else new for old, new in pairs]
        return dataclasses.replace(self, pieces=pieces)

    def plus(self, last: Self) -> Self:
        pieces = dict(self.pieces)
        for form in pieces.keys() & last.pieces.keys():
            pairs = zip(last.pieces[form], pieces[form], strict=True)
            pieces[form] = [new or old for old, new in pairs]
        return dataclasses.replace(self, pieces=pieces)

    def as_parcel(self) -> Parcel:
        tree, classes, described = self.outline.open()
        large = map(b"".join, self.pieces.values())
        arrays = [
            np.ndarray(shape, read_dtype(dtype), next(large) if small is None else small)
            for shape, dtype, small in described
        ]
        return pack(rebuild(tree, arrays, classes)).frozen()
