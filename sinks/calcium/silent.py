"""The silent cells of a `Cells`, apart from the active ones or together with them."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cells

SILENT = "silent_"
"""What the names of their fields and arrays begin with."""
PLACES = ("ids", "centres", "corners", "patches")
QUALITIES = ("snr", "shape_score", "certainty")


def silent_cells(cells: Cells) -> Cells:
    """Those alone, in the fields of the active ones."""
    parts: dict[str, Any] = {name: getattr(cells, SILENT + name) for name in PLACES}
    if cells.silent_ids is None:
        parts = {name: getattr(cells, name)[:0] for name in PLACES}
    return Cells(cells.version, image=cells.image, **parts)


def all_cells(cells: Cells) -> Cells:
    """Both kinds, in the fields of the active ones."""
    none: dict[str, Any] = {SILENT + name: None for name in PLACES}
    return joined(dataclasses.replace(cells, **none), silent_cells(cells))


def with_silent(cells: Cells, silent: Cells) -> Cells:
    parts: dict[str, Any] = {SILENT + name: getattr(silent, name) for name in PLACES}
    return dataclasses.replace(cells, **parts)


def chosen(cells: Cells, rows: NDArray[Any]) -> Cells:
    """Some of the active cells, with all the silent ones."""
    parts = {name: getattr(cells, name) for name in PLACES + QUALITIES}
    kept: dict[str, Any] = {name: part[rows] for name, part in parts.items() if part is not None}
    return dataclasses.replace(cells, **kept)


def joined(cells: Cells, more: Cells) -> Cells:
    """With more active cells, of unknown quality, in the order of the ids."""
    if not len(more.ids):
        return cells
    side = max(cells.patches.shape[1], more.patches.shape[1])
    cells, more = (dataclasses.replace(c, patches=padded(c.patches, side)) for c in (cells, more))
    parts: dict[str, Any] = {name: getattr(more, name) for name in PLACES}
    if cells.silent_patches is not None:
        parts["silent_patches"] = padded(cells.silent_patches, side)
    for name in PLACES if len(cells.ids) else ():
        own = getattr(cells, name)
        parts[name] = np.concatenate([own, parts[name]], dtype=own.dtype, casting="unsafe")
    for name in QUALITIES:
        if (part := getattr(cells, name)) is not None:
            parts[name] = np.pad(part, (0, len(more.ids)), constant_values=np.nan)
    return chosen(dataclasses.replace(cells, **parts), np.argsort(parts["ids"]))


def padded(patches: NDArray[Any], side: int) -> NDArray[Any]:
    """One patch or several. Their side changes in a run that revises its cell diameter."""
    more = 0, side - patches.shape[-1]
    return np.pad(patches, [(0, 0)] * (patches.ndim - 2) + [more, more]) if more[1] else patches
