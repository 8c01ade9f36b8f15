"""A node's state in pieces, so that a snapshot copies and sends only what has changed."""

import dataclasses
from collections import Counter
from typing import Any, Self

import numpy as np

from ..payload import RECORD_CLASSES, Parcel, pack, rebuild

_PIECE = 256 << 10
_Form = tuple[tuple[int, ...], np.dtype[Any], int]
"""Shape, dtype, and how many such arrays came before. It finds an array in the last snapshot."""


@dataclasses.dataclass(frozen=True)
class SavedState:
    tree: Any
    classes: dict[int, type]
    pieces: dict[_Form, list[bytes]]
    """Each array's bytes. In a difference, a piece that has not changed is empty."""

    @classmethod
    def of(cls, parcel: Parcel, last: Self | None) -> Self:
        pieces, seen = {}, Counter[Any]()
        for array in parcel.arrays:
            form = array.shape, array.dtype, seen[array.shape, array.dtype]
            seen[array.shape, array.dtype] += 1
            data = np.ravel(array).view(np.uint8).data if array.nbytes else memoryview(b"")
            parts = [data[start : start + _PIECE] for start in range(0, len(data), _PIECE)]
            before = (last and last.pieces.get(form)) or [b""] * len(parts)
            # startswith is a plain memcmp, where == on a view goes byte by byte.
            pairs = zip(before, parts, strict=True)
            pieces[form] = [old if old.startswith(new) else bytes(new) for old, new in pairs]
        return cls(parcel.tree, {n: RECORD_CLASSES[n] for n in parcel.records}, pieces)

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
        forms = self.pieces.items()
        arrays = [np.ndarray(shape, dtype, b"".join(parts)) for (shape, dtype, _), parts in forms]
        return pack(rebuild(self.tree, arrays, self.classes)).frozen()
