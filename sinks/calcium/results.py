"""A store's content as arrays of cells by frames, in memory or as `results.npz`."""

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

from .store import FORMAT_VERSION, HEADER, QUALITIES, SIGNALS, Store

STORE = "store"
RESULTS = "results.npz"
_LONG = ("traces", "dff", "spikes")


def read_results(folder: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """The arrays of `results.npz`, from the store in a results folder.

    It works while the run goes on, and after a crash. Raises InputError if there is no store.
    """
    store = Store(Path(folder, STORE))
    arrays = describe(store)
    for name in _LONG:
        arrays[name] = signal(store, name, arrays["ids"])
    return arrays


def write_results(folder: Path) -> None:
    """Write `results.npz` a frame at a time, so that a long run needs no more memory."""
    store = Store(folder / STORE)
    arrays = describe(store)
    shape = len(arrays["ids"]), len(arrays["frame_index"])
    with atomic_write(folder / RESULTS) as file, zipfile.ZipFile(file, "w") as archive:
        for name in (*arrays, *_LONG):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                if name in arrays:
                    npy.write_array(entry, arrays[name], allow_pickle=False)
                    continue
                layout = {"descr": "<f4", "fortran_order": True, "shape": shape}
                npy.write_array_header_1_0(entry, layout)
                for column in columns(store, name, arrays["ids"]):
                    entry.write(column.tobytes())


def signal(store: Store, name: str, ids: NDArray[np.int64]) -> NDArray[np.float32]:
    frames = list(columns(store, name, ids))
    return np.array(frames, np.float32).reshape(len(frames), len(ids)).T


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
    }


def columns(store: Store, name: str, ids: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
    """Each frame's values. Spikes are the settled ones, moved back to their own frame."""
    unsettled: deque[NDArray[np.float32]] = deque()
    for row in store.rows():
        known = ids < row.signals.shape[1]
        table = np.full((len(SIGNALS), len(ids)), np.nan, "<f4")
        table[:, known] = row.signals[:, ids[known]]
        if name != "spikes":
            yield table[SIGNALS.index(name)]
            continue
        *_, first_estimate, settled = table
        unsettled.append(first_estimate)
        if len(unsettled) > row.header["delay"]:
            earlier = unsettled.popleft()
            yield np.where(np.isnan(earlier) | np.isnan(settled), earlier, settled)
    yield from unsettled
