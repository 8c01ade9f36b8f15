"""A store's content as arrays of cells by frames, in memory or as `results.npz`."""

import itertools
import os
import zipfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ranvier.pipeline.base.files import atomic_write

from .details import LIGHTS, NO_DETAILS
from .store import FORMAT_VERSION, HEADER, QUALITIES, SIGNALS, Store

STORE = "store"
RESULTS = "results.npz"
_LONG = dict.fromkeys(("traces", "dff", "spikes", *LIGHTS), "<f4") | {"hidden": "|b1"}


def read_results(folder: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays of `results.npz`, from the store in a results folder.

    It works while the run goes on, and after a crash. Raises InputError if there is no store.
    """
    store = Store(Path(folder, STORE))
    arrays = describe(store)
    for name in _LONG:
        arrays[name] = signal(store, name, arrays["ids"])
    shape = bending_shape(store, len(arrays["frame_index"]))
    arrays["bending"] = np.array([*bending(store, shape)], np.float32).reshape(shape)
    return arrays


def write_results(folder: Path) -> None:
    """Write `results.npz` a frame at a time, so that a long run needs no more memory."""
    store = Store(folder / STORE)
    arrays = describe(store)
    shape = len(arrays["ids"]), len(arrays["frame_index"])
    with atomic_write(folder / RESULTS) as file, zipfile.ZipFile(file, "w") as archive:

        def stream(name: str, parts: Iterator[NDArray[Any]], **layout: Any) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array_header_1_0(entry, layout)
                for part in parts:
                    entry.write(part.tobytes())

        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)
        for name, kind in _LONG.items():
            frames = columns(store, name, arrays["ids"])
            stream(name, frames, descr=kind, fortran_order=True, shape=shape)
        tiled = bending_shape(store, shape[1])
        stream("bending", bending(store, tiled), descr="<f4", fortran_order=False, shape=tiled)


def signal(store: Store, name: str, ids: NDArray[np.int64]) -> NDArray[Any]:
    frames = list(columns(store, name, ids))
    return np.array(frames, _LONG[name]).reshape(len(frames), len(ids)).T


def bending_shape(store: Store, frames: int) -> tuple[int, ...]:
    """[frames, 2, rows, columns], with no rows or columns if no bending was corrected."""
    fields = (each.bending for each in itertools.islice(store.details(), frames))
    return frames, *next((field.shape for field in fields if field.size), (2, 0, 0))


def bending(store: Store, shape: tuple[int, ...]) -> Iterator[NDArray[np.float32]]:
    """Each frame's field: zero where none was applied, and NaN where the store has lost it."""
    for each in itertools.islice(store.details(), shape[0]):
        if each.bending.shape == shape[1:]:
            yield each.bending
        else:
            is_lost = each is NO_DETAILS or each.bending.size
            yield np.full(shape[1:], np.nan if is_lost else 0, "<f4")


def describe(store: Store) -> dict[str, NDArray[Any]]:
    """All but the long arrays. A cell found too late to have a trace is left out."""
    cells = store.cells()
    headers, first_frames = bytearray(), list[int]()
    for frame, row in enumerate(store.rows()):
        headers += row.header.tobytes()
        first_frames += [frame] * (row.signals.shape[1] - len(first_frames))
    frames = np.frombuffer(headers, HEADER)
    kept = cells.ids < len(first_frames)
    patches, corners = cells.patches[kept], cells.corners[kept]
    cell, y, x = np.nonzero(patches)
    ids, timing = cells.ids[kept], store.timing(frames)
    qualities = {name: getattr(cells, name) for name in QUALITIES}
    unknown = np.full(len(ids), np.nan, np.float32)
    return {
        "format_version": np.array(FORMAT_VERSION),
        "fps": np.array(store.fps),
        "ids": ids,
        "centres": cells.centres[kept],
        "added_at": np.array(first_frames, np.int64)[ids],
        **{mark: np.isin(ids, marked) for mark, marked in store.marks().items()},
        **{name: unknown if part is None else part[kept] for name, part in qualities.items()},
        "footprint_data": patches[cell, y, x],
        "footprint_indices": (corners[cell, 0] + y) * cells.image.shape[1] + corners[cell, 1] + x,
        "footprint_indptr": np.searchsorted(cell, np.arange(len(patches) + 1)),
        "image": cells.image,
        "frame_index": frames["index"].copy(),
        "times": timing.times - timing.times[:1],
        "time_origin": np.array(timing.times[0] if len(frames) else np.nan),
        "clock": np.array(timing.clock or "stamp"),
        "shifts": frames["shift"].copy(),
        "confidence": frames["confidence"].copy(),
        "flagged": frames["flagged"] > 0,
        "offset": np.fromiter((each.offset for each in store.details()), np.float32, len(frames)),
    }


def columns(store: Store, name: str, ids: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
    """Each frame's values. Spikes are the settled ones, moved back to their own frame."""
    if name in SIGNALS:
        return _signals(store, name, ids)
    frames = zip(store.rows(), store.details(), strict=False)
    if name == "hidden":
        return (np.isin(ids, more.hidden) | (row.header["flagged"] > 0) for row, more in frames)
    return (_of_ids(more.lights, ids)[LIGHTS.index(name)] for _, more in frames)


def _of_ids(lines: NDArray[np.float32], ids: NDArray[np.int64]) -> NDArray[np.float32]:
    known = ids < lines.shape[1]
    table = np.full((len(lines), len(ids)), np.nan, "<f4")
    table[:, known] = lines[:, ids[known]]
    return table


def _signals(store: Store, name: str, ids: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
    unsettled: deque[NDArray[np.float32]] = deque()
    for row in store.rows():
        table = _of_ids(row.signals, ids)
        if name != "spikes":
            yield table[SIGNALS.index(name)]
            continue
        *_, first_estimate, settled = table
        unsettled.append(first_estimate)
        if len(unsettled) > row.header["delay"]:
            earlier = unsettled.popleft()
            yield np.where(np.isnan(earlier) | np.isnan(settled), earlier, settled)
    yield from unsettled
