"""Opening what a kill, a full disk or a bad copy has left of a store of calcium results."""

import datetime
import json
import math
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cells
from ranvier.sinks.calcium.details import DETAILS, read_details
from ranvier.sinks.calcium.results import RESULTS
from ranvier.sinks.calcium.silent import all_cells, joined
from ranvier.sinks.calcium.store import FORMAT_VERSION, HEADER, SIGNALS, Store, cell_arrays

from ..export.losses import Losses, read_object

_BAD_ARCHIVE = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile


def open_store(folder: Path, scratch: Path, losses: Losses) -> Store | None:
    """None if it has no frame. One with a damaged file is mended in a copy, at `scratch`."""
    rows, about = folder / "activity.bin", read_object(folder / "store.json")
    results = _read_arrays(folder.parent / RESULTS, "fps", "clock", "frame_index", "offset")
    if results is None and (folder.parent / RESULTS).exists():
        losses.of(folder.parent / RESULTS, "only the store has the results")
    if not rows.is_file() or rows.stat().st_size < HEADER.itemsize:
        losses.of(rows, "the store has no traces")
        return None
    has_cells = _read_arrays(folder / "cells.npz") is not None
    has_times = (folder / "times.bin").is_file()
    if about is None or not has_cells or (about.get("clock") and not has_times):
        scratch.mkdir(parents=True)
        for name in "activity.bin", "times.bin", DETAILS, *["cells.npz"] * has_cells:
            if (folder / name).is_file():
                shutil.copyfile(folder / name, scratch / name)
        (scratch / "times.bin").touch()
        stated = about or _guess_header(folder, scratch, results or {}, losses)
        (scratch / "store.json").write_text(json.dumps(stated), encoding="utf-8")
    store = Store(scratch if scratch.exists() else folder)
    count = size = 0
    last = np.zeros(0, np.float32)
    for row in store.rows():
        count, size = count + 1, size + HEADER.itemsize + row.signals.nbytes
        last = row.signals[SIGNALS.index("traces")]
    if size < rows.stat().st_size or count < len((results or {}).get("frame_index", ())):
        losses.of(rows, f"the traces end after {count} frames", "cut short")
    timed = (folder / "times.bin").stat().st_size // 8 if has_times else 0
    if about and about.get("clock") == "instrument" and timed < count:
        losses.of(folder / "times.bin", f"frames after the first {timed} are timed by their number")
    detailed = sum(1 for _ in read_details(folder / DETAILS))
    if detailed < count and ((folder / DETAILS).exists() or "offset" in (results or {})):
        lost = f"fluorescence, neuropil, bending and hidden cells end after {detailed} frames"
        losses.of(folder / DETAILS, lost)
    if not has_cells and len(last):
        losses.of(folder / "cells.npz", "the cells' places and footprints are unknown")
        centres = np.full((len(last), 2), np.nan, np.float32)
        np.savez(scratch / "cells.npz", **cell_arrays(with_unknown_cells(None, last, centres)))
        store = Store(scratch)
    return store if count else None


def with_unknown_cells(
    cells: Cells | None, traces: NDArray[np.float32], centres: NDArray[np.float32]
) -> Cells:
    """Add each later id that has a trace, with an empty footprint."""
    if cells is None:
        places, patches = np.zeros((0, 2), np.float32), np.zeros((0, 0, 0), np.float32)
        ids = np.zeros(0, np.int64)
        cells = Cells(0, ids, places, places.astype(np.int64), patches, patches.sum(0))
    added = np.flatnonzero(np.isfinite(traces))
    added = added[added > all_cells(cells).ids.max(initial=-1)]
    corners = np.zeros((len(added), 2), np.int64)
    patches = np.zeros((len(added), *cells.patches.shape[1:]), np.float32)
    return joined(cells, Cells(0, added, centres[added], corners, patches, cells.image))


def _read_arrays(path: Path, *names: str) -> dict[str, Any] | None:
    """Those of the named arrays that it has, or all."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            return {name: stored[name] for name in stored if name in names or not names}
    except _BAD_ARCHIVE:
        return None


def _guess_header(
    folder: Path, copy: Path, results: dict[str, Any], losses: Losses
) -> dict[str, Any]:
    changed = datetime.datetime.fromtimestamp((folder / "activity.bin").stat().st_mtime)
    about = {"format_version": FORMAT_VERSION, "started": changed.astimezone().isoformat()}
    (copy / "store.json").write_text(json.dumps(about | {"fps": None}), encoding="utf-8")
    headers = np.frombuffer(b"".join(row.header.tobytes() for row in Store(copy).rows()), HEADER)
    times, clock = np.fromfile(copy / "times.bin", "<f8", len(headers)), None
    if len(times) and not np.array_equal(times, headers["time"][: len(times)]):
        clock = str(results.get("clock", "instrument"))
    else:
        times = headers["time"]
    fps, lost = float(results.get("fps", math.nan)), "the date and the cells that triggers used"
    if not fps > 0:
        steps = np.diff(times) / np.maximum(np.diff(headers["index"][: len(times)]), 1)
        fps = 1 / float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
        lost = f"the rate (the frames' times suggest {fps:.4g} a second), {lost}"
    losses.of(folder / "store.json", f"{lost} are unknown")
    return about | {"fps": fps, "clock": clock}
