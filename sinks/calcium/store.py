"""The store that grows while a run goes. docs/calcium.md describes the format."""

import dataclasses
import json
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity, Cells, InputError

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


class Row(NamedTuple):
    header: Any
    signals: NDArray[np.float32]
    """One line for each of SIGNALS, by cell id."""


class StoreWriter:
    def __init__(self, folder: Path, fps: float) -> None:
        if folder.exists():
            raise InputError(f"{folder} holds an earlier run's results; choose another folder")
        folder.mkdir(parents=True)
        self._folder = folder
        about = {"format": "ranvier calcium", "format_version": FORMAT_VERSION, "fps": fps}
        about["started"] = datetime.now().astimezone().isoformat()
        (folder / "store.json").write_text(json.dumps(about) + "\n", encoding="utf-8")
        self._rows = (folder / "activity.bin").open("xb")

    def append(self, activity: Activity, time: float) -> None:
        about = activity.shift, activity.confidence, activity.flagged, activity.delay
        header = np.array((activity.index, time, *about, len(activity.traces)), HEADER)
        signals = np.array([getattr(activity, name) for name in SIGNALS], "<f4")
        self._rows.write(header.tobytes() + signals.tobytes())
        self._rows.flush()

    def replace_cells(self, cells: Cells) -> None:
        partial = self._folder / "cells.partial.npz"
        np.savez(partial, **vars(cells))
        os.replace(partial, self._folder / "cells.npz")

    def close(self) -> None:
        self._rows.close()


class Store:
    """A store as it is now. It may still be growing, or have been cut off in mid-row."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            about = json.loads((folder / "store.json").read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise InputError(f"{folder} is not a store of calcium results") from None
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a later Ranvier; upgrade to read it")
        self.fps: float = about["fps"]
        self.started = datetime.fromisoformat(about["started"])
        self._size = (folder / "activity.bin").stat().st_size

    def cells(self) -> Cells:
        if not (self._folder / "cells.npz").exists():
            ids, places = np.zeros(0, np.int64), np.zeros((0, 2), np.float32)
            patches = np.zeros((0, 0, 0), np.float32)
            return Cells(0, ids, places, places.astype(np.int64), patches, patches.sum(0))
        with np.load(self._folder / "cells.npz") as stored:
            return Cells(*(stored[field.name][()] for field in dataclasses.fields(Cells)))

    def rows(self) -> Iterator[Row]:
        with (self._folder / "activity.bin").open("rb") as file:
            while file.tell() + HEADER.itemsize <= self._size:
                header = np.frombuffer(file.read(HEADER.itemsize), HEADER)[0]
                size = 4 * len(SIGNALS) * int(header["ids"])
                if file.tell() + size > self._size:
                    return
                yield Row(header, np.frombuffer(file.read(size), "<f4").reshape(len(SIGNALS), -1))
