"""The node that writes segmentation results as they come."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import tifffile

from ranvier.pipeline import Input, InputError, Measurements, Segmentation, on, resources_of
from ranvier.pipeline.base.files import atomic_write, require_unused
from ranvier.pipeline.base.text import CsvWriter, to_cell

from ..writer import Writer
from .overlay import Overlay

FORMAT_VERSION = 1
_ABOUT = json.dumps({"format": "ranvier labels", "format_version": FORMAT_VERSION})
PRODUCTS = "labels.tif", "objects.csv", "frames.csv", "overlay.png"
LABELS, OBJECTS, FRAMES, OVERLAY = PRODUCTS


class _Table:
    """A CSV file whose header comes with its first rows."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._writer = file, CsvWriter(file)
        self._header: list[str] | None = None

    def append(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if self._header is None:
            self._header = [*header]
            self._writer.writerow(header)
        elif self._header != [*header]:
            raise InputError(f"the columns changed from {self._header} to {[*header]}")
        self._writer.writerows(rows)
        self._file.flush()


class SegmentationResults(Writer):
    """Appends each frame to `labels.tif`, `frames.csv` and `objects.csv` in `folder`, which stay
    readable if the run is killed, and at the end draws `overlay.png`.

    `names` has the file name for each frame index. It refuses a folder with earlier results.
    """

    folder: str | os.PathLike[str]
    names: tuple[str, ...] = ()
    objects = Input[Segmentation]()
    measurements = Input[Measurements]()

    def products(self) -> list[Path]:
        return [Path(self.folder, name) for name in PRODUCTS]

    def open_files(self) -> None:
        self._pages, self._overlay = 0, Overlay()
        Path(self.folder).mkdir(parents=True, exist_ok=True)

    @on(objects, measurements)
    def append(self, objects: Segmentation, measurements: Measurements) -> None:
        if not self._pages:  # a run that fails before its first frame leaves nothing in the way
            self._open(Path(self.folder))
        self._labels.write(
            objects.labels.astype(np.uint32),
            photometric="minisblack",
            compression="zlib",
            compressionargs={"level": 1},
            description=None if self._pages else _ABOUT,
            metadata=None,
        )
        self._labels.filehandle.flush()
        index, columns = objects.frame.index, measurements.columns
        cells = zip(*map(_as_text, columns.values()), strict=True)
        self._objects.append(["frame", *columns], ([index, *row] for row in cells))
        name = self.names[index] if index < len(self.names) else ""
        # A spreadsheet would run "=1+1.png". Unlike an apostrophe, this leaves a path that opens.
        name = name if to_cell(name) == name else f"./{name}"
        row = self._pages, index, objects.frame.time, len(columns["id"]), name
        self._frames.append(["page", "frame", "time", "objects", "file"], [row])
        self._overlay.add(objects)
        self._pages += 1

    def complete(self) -> None:
        if self._pages:
            require_unused(path := Path(self.folder, OVERLAY))
            with atomic_write(path) as file:
                self._overlay.save(file)

    def _open(self, folder: Path) -> None:
        hold = resources_of(self).enter_context
        self._labels = hold(tifffile.TiffWriter(folder / LABELS, mode="x", bigtiff=True))
        self._objects, self._frames = (
            _Table(hold(path.open("x", encoding="utf-8", errors="backslashreplace", newline="")))
            for path in (folder / OBJECTS, folder / FRAMES)
        )


def _as_text(column: Any) -> list[str]:
    form = "{:.8g}" if column.dtype.kind == "f" else "{:d}"
    return [form.format(value) for value in column.tolist()]
