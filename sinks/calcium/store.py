"""The store that grows while a run goes. docs/calcium.md describes the format."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity, Cells, InputError
from ranvier.pipeline.base.files import atomic_write, write_all
from ranvier.pipeline.payloads.calcium import CellsUsed, Clock
from ranvier.pipeline.payloads.frame_clock import SETTLING

from .details import DETAILS, NO_DETAILS, Details, pack_details, read_details

FORMAT_VERSION = 1
HEADER = np.dtype(
    [
        ("index", "<i8"),
        ("time", "<f8"),
        ("shift", "<f4", 2),
        ("confidence", "<f4"),
        ("flagged", "<u2"),
        ("delay", "<u2"),
        ("ids", "<u4"),
    ]
)
SIGNALS = ("traces", "dff", "spikes", "settled_spikes")
QUALITIES = ("snr", "shape_score", "certainty")
_CELL_FIELDS = ("ids", "centres", "corners", "patches")


class FrameRow(NamedTuple):
    """What a store holds of one frame."""

    header: Any
    """Its `time` is the stamp's."""
    signals: NDArray[np.float32]
    """One line for each of SIGNALS, by cell id."""


class Timing(NamedTuple):
    """When each of a store's frames was taken."""

    times: NDArray[np.float64]
    """Each frame's, on `clock`, with no origin taken off. Without a clock they are the stamps."""
    clock: Clock | None
    """None if the store does not say, as those of the first release do not."""
    stamps: NDArray[np.float64]
    """On the clock of the actuators' logs."""


class StoreWriter:
    """Makes a store in a new folder, and appends to it."""

    def __init__(self, folder: Path, fps: float | None = None) -> None:
        folder.mkdir(parents=True)
        self._folder = folder
        self._about: dict[str, Any] = {}
        self._cells = _no_cells()
        self._retired: dict[int, tuple[Any, ...]] = {}
        self._used: list[CellsUsed] = []
        self._count = 0
        # Unbuffered, so that a kill loses no frame, and a full disk fails once and not at close.
        self._rows = (folder / "activity.bin").open("xb", buffering=0)
        self._times = (folder / "times.bin").open("xb", buffering=0)
        self._details = (folder / DETAILS).open("xb", buffering=0)
        started = datetime.now().astimezone().isoformat()
        try:
            self._state(
                format="ranvier calcium", format_version=FORMAT_VERSION, fps=fps, started=started
            )
        except OSError:
            self.close()
            raise

    def append(self, activity: Activity, stamp: float, taken: datetime | None = None) -> None:
        """`taken` is the date of the stamp. Only the first frame's is kept."""
        if activity.fps and activity.fps != self._about["fps"] and self._count < SETTLING:
            self._state(fps=float(activity.fps))
        if not self._count:
            self._state(clock=activity.clock, first_frame=taken and taken.isoformat())
        self._count += 1
        about = activity.shift, activity.confidence, activity.flagged, activity.delay
        header = np.array((activity.index, stamp, *about, len(activity.traces)), HEADER)
        signals = np.array([getattr(activity, name) for name in SIGNALS], "<f4")
        time = np.array(stamp if activity.time is None else activity.time, "<f8")
        write_all(self._times, time.tobytes())  # first, so that every whole row has its time
        write_all(self._details, pack_details(activity))
        write_all(self._rows, header.tobytes() + signals.tobytes())

    def replace_cells(self, cells: Cells) -> None:
        """A cell that has gone keeps its last footprint, in case a trigger used it."""
        before = [getattr(self._cells, name) for name in _CELL_FIELDS]
        for row in np.flatnonzero(~np.isin(self._cells.ids, cells.ids)):
            self._retired[int(self._cells.ids[row])] = tuple(part[row].copy() for part in before)
        for back in self._retired.keys() & set(cells.ids.tolist()):
            del self._retired[back]
        self._cells = cells
        parts = zip(_CELL_FIELDS, zip(*self._retired.values(), strict=True), strict=False)
        retired: dict[str, Any] = {f"retired_{name}": np.array(part) for name, part in parts}
        with atomic_write(self._folder / "cells.npz") as file:
            np.savez(file, **cell_arrays(cells), **retired)

    def mark_used(self, used: CellsUsed) -> None:
        if all((u.watched, u.targets) != (used.watched, used.targets) for u in self._used):
            self._used.append(used)
            self._state(used=[vars(each) for each in self._used])

    def files(self) -> list[Path]:
        """Those that grow, in the order in which to sync them."""
        return [self._folder / name for name in ("times.bin", DETAILS, "activity.bin")]

    def close(self) -> None:
        self._times.close()
        self._details.close()
        self._rows.close()

    def _state(self, **facts: object) -> None:
        self._about |= facts
        with atomic_write(self._folder / "store.json") as file:
            file.write(json.dumps(self._about).encode() + b"\n")


class Store:
    """A store as it is now. It may still be growing, or have been cut off in mid-row."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            # In this order, since store.json is complete before the first row is written.
            self._size = (folder / "activity.bin").stat().st_size
            about = json.loads((folder / "store.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise InputError(f"{folder} is not a store of calcium results") from None
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a later Ranvier; upgrade to read it")
        self.fps: float = about["fps"] or math.nan
        """NaN only before a frame has told it."""
        self.started = datetime.fromisoformat(about["started"])
        first = about.get("first_frame")
        self.first_frame = datetime.fromisoformat(first) if first else None
        """The date of the first frame's stamp, if it is known."""
        self._clock: Clock | None = about.get("clock")
        self._used: list[dict[str, Any]] = about.get("used", [])

    def timing(self, headers: NDArray[Any] | None = None) -> Timing:
        """`headers` are those of `rows`, if the caller has them already."""
        if headers is None:
            headers = np.frombuffer(b"".join(row.header.tobytes() for row in self.rows()), HEADER)
        stamps = headers["time"].copy()
        if self._clock is None:
            return Timing(stamps, None, stamps)
        times = np.fromfile(self._folder / "times.bin", "<f8", len(stamps))
        if len(times) < len(stamps):  # a loss of power can cut one file shorter than the other
            last = max(len(times) - 1, 0)
            steps = (headers["index"][len(times) :] - headers["index"][last]) / self.fps
            times = np.concatenate([times, steps + (times[last] if len(times) else 0)])
        return Timing(times, self._clock, stamps)

    def cells(self) -> Cells:
        """The latest cells, and those that a trigger used, even if they have since been retired."""
        stored, latest = self._stored, self._latest()
        added = {}
        for used in self._used:
            for cell, centre in zip(
                used["watched"] + used["targets"], used["centres"], strict=True
            ):
                # Its footprint is unknown if the run was cut off before the learner sent it.
                added[cell] = cell, centre, (0, 0), np.zeros(latest.patches.shape[1:])
        for row, cell in enumerate(stored.get("retired_ids", ())):
            if cell in added:
                added[cell] = tuple(stored[f"retired_{name}"][row] for name in _CELL_FIELDS)
        rows = [row for cell, row in added.items() if cell not in latest.ids]
        parts = {}
        for name, more in zip(_CELL_FIELDS, zip(*rows, strict=True), strict=False):
            part = getattr(latest, name)
            parts[name] = np.concatenate([part, np.array(more, part.dtype)])
        for name in QUALITIES if rows else ():
            if (part := getattr(latest, name)) is not None:
                parts[name] = np.pad(part, (0, len(rows)), constant_values=np.nan)
        order = np.argsort(parts.get("ids", ()))
        ordered: dict[str, Any] = {name: part[order] for name, part in parts.items()}
        return dataclasses.replace(latest, **ordered)

    def marks(self) -> dict[str, list[int]]:
        """The ids that fired a trigger, that were its targets, and that stay only for that."""
        watched = [cell for used in self._used for cell in used["watched"]]
        targets = [cell for used in self._used for cell in used["targets"]]
        # An id above all that the learner has told of is new, and not retired.
        known = max([*self._latest().ids, *self._stored.get("retired_ids", ())], default=-1)
        gone = set(watched + targets) - set(self._latest().ids.tolist())
        retired = [cell for cell in gone if cell <= known]
        return {"triggered": watched, "targeted": targets, "retired": retired}

    def rows(self) -> Iterator[FrameRow]:
        with (self._folder / "activity.bin").open("rb") as file:
            while file.tell() + HEADER.itemsize <= self._size:
                header = np.frombuffer(file.read(HEADER.itemsize), HEADER)[0]
                size = 4 * len(SIGNALS) * int(header["ids"])
                if file.tell() + size > self._size:
                    return
                signals = np.frombuffer(file.read(size), "<f4").reshape(len(SIGNALS), -1)
                yield FrameRow(header, signals)

    def details(self) -> Iterator[Details]:
        """Those of each of `rows` in turn, and then empty ones without end."""
        return itertools.chain(read_details(self._folder / DETAILS), itertools.repeat(NO_DETAILS))

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        if not (self._folder / "cells.npz").exists():
            return vars(_no_cells())
        with np.load(self._folder / "cells.npz") as stored:
            return {name: array[()] for name, array in stored.items()}

    def _latest(self) -> Cells:
        names = {field.name for field in dataclasses.fields(Cells)}
        return Cells(**{name: part for name, part in self._stored.items() if name in names})


def cell_arrays(cells: Cells) -> dict[str, Any]:
    """What `cells.npz` holds of them."""
    return {name: part for name, part in vars(cells).items() if part is not None}


def _no_cells() -> Cells:
    ids, places = np.zeros(0, np.int64), np.zeros((0, 2), np.float32)
    patches = np.zeros((0, 0, 0), np.float32)
    return Cells(0, ids, places, places.astype(np.int64), patches, patches.sum(0))
