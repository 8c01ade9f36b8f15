"""Reading what a kill, a full disk or a bad copy has left, and noting what is missing."""

import datetime
import json
import math
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cells, InputError, RecordingError
from ranvier.pipeline.recording import Recording, events
from ranvier.sinks.calcium.results import RESULTS
from ranvier.sinks.calcium.store import FORMAT_VERSION, HEADER, SIGNALS, Store

_BAD_ARCHIVE = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile


class Losses:
    """Sentences on what a folder lacks, each once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._texts: dict[str, None] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def of(self, path: Path, outcome: str, state: str = "") -> None:
        if not state:
            size = path.stat().st_size if path.is_file() else None
            state = "missing" if size is None else "cut short or damaged" if size else "empty"
        self.add(f"{path.relative_to(self._root).as_posix()} is {state}, so {outcome}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)


def read_object(path: Path) -> dict[str, Any] | None:
    """None unless the file holds a whole JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


class SalvagedRecording(Recording):
    """Only a damaged `run.json` keeps it from opening."""

    def __init__(self, folder: Path, losses: Losses) -> None:
        self._losses = losses
        super().__init__(folder)
        for node in self.graph["nodes"]:
            self._check(node)

    def without_pixels(self, value: events.Value) -> Any:
        """Far quicker for a frame, and needs no TIFF file."""
        blank = events.Block((0,), "|u1", b"")
        blocks = [block if isinstance(block.data, bytes) else blank for block in value.blocks]
        return self._open(events.Value(value.tree, blocks))

    def _read_ending(self) -> dict[str, Any] | None:
        ending = read_object(path := self.folder / "end.json")
        if ending is None and path.exists():
            self._losses.of(path, "the recording's final counts are unknown")
        return ending

    def _events(self, node: str) -> Iterator[events.Event]:
        for _, log in self._lives(node):
            try:
                yield from self._read_log(log)
            except RecordingError:
                self._losses.of(log, f"the rest of what '{node}' did is left out", "damaged")

    def _check(self, node: str) -> None:
        has_ended, needed = False, dict[str, int]()
        for event in self._events(node):
            has_ended |= isinstance(event, events.Ended)
            for block in (
                event.value.blocks if isinstance(event, events.Sent) and event.value else ()
            ):
                if not isinstance(block.data, bytes):
                    size = math.prod(block.shape) * np.dtype(block.dtype).itemsize
                    needed[Path(block.data[0]).name] = block.data[1] + size
        for name, size in needed.items():
            if not (path := self.folder / name).is_file() or path.stat().st_size < size:
                self._losses.of(path, "the recording lacks raw frames")
        lives = self._lives(node)
        if not lives:
            self._losses.of(self.folder / events.log_name(node, 0), f"nothing is known of '{node}'")
        elif self.stats and not has_ended:
            self._losses.of(
                lives[-1][1], f"the last of what '{node}' did is left out", "unfinished"
            )


def open_store(folder: Path, scratch: Path, losses: Losses) -> Store | None:
    """None if it has no frame. One with a damaged file is mended in a copy, at `scratch`."""
    rows, about = folder / "activity.bin", read_object(folder / "store.json")
    results = _read_arrays(folder.parent / RESULTS, "fps", "clock", "frame_index")
    if results is None and (folder.parent / RESULTS).exists():
        losses.of(folder.parent / RESULTS, "only the store has the results")
    if not rows.is_file() or rows.stat().st_size < HEADER.itemsize:
        losses.of(rows, "the store has no traces")
        return None
    has_cells = _read_arrays(folder / "cells.npz") is not None
    has_times = (folder / "times.bin").is_file()
    if about is None or not has_cells or (about.get("clock") and not has_times):
        scratch.mkdir(parents=True)
        for name in "activity.bin", *["times.bin"] * has_times, *["cells.npz"] * has_cells:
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
    if not has_cells and len(last):
        losses.of(folder / "cells.npz", "the cells' places and footprints are unknown")
        centres = np.full((len(last), 2), np.nan, np.float32)
        np.savez(scratch / "cells.npz", **vars(with_unknown_cells(None, last, centres)))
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
    added = added[added > cells.ids.max(initial=-1)]
    return Cells(
        cells.version,
        np.concatenate([cells.ids, added]),
        np.concatenate([cells.centres, centres[added]]),
        np.pad(cells.corners, [(0, len(added)), (0, 0)]),
        np.pad(cells.patches, [(0, len(added)), (0, 0), (0, 0)]),
        cells.image,
    )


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


def read_versioned(path: Path, newest: int, outcome: str, losses: Losses) -> dict[str, Any]:
    """Empty for a file that is missing or damaged. Raises InputError for a later version."""
    content = read_object(path) or {}
    if not isinstance(version := content.get("format_version"), int):
        if path.exists():
            losses.of(path, outcome)
        return {}
    if version > newest:
        raise InputError(f"{path} was written by a later Ranvier; upgrade to read it")
    return content
