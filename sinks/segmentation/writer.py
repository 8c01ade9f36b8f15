"""The node that writes segmentation results as they come."""

import contextlib
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ranvier.pipeline import Input, InputError, Measurements, Node, Segmentation, on
from ranvier.pipeline.base.text import CsvWriter, to_cell

from .overlay import Overlay

FORMAT_VERSION = 1
_ABOUT = json.dumps({"format": "ranvier labels", "format_version": FORMAT_VERSION})
LABELS, OBJECTS, FRAMES, OVERLAY = PRODUCTS = (
    "labels.tif",
    "objects.csv",
    "frames.csv",
    "overlay.png",
)


class _Table:
    def __init__(self, path: Path) -> None:
        self._file = path.open("x", encoding="utf-8", errors="backslashreplace", newline="")
        self._writer = CsvWriter(self._file)
        self._header: list[str] | None = None

    def append(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        if self._header is None:
            self._header = [*header]
            self._writer.writerow(header)
        elif self._header != [*header]:
            raise InputError(f"the columns changed from {self._header} to {[*header]}")
        self._writer.writerows(rows)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class SegmentationResults(Node):
    """Appends each frame to `labels.tif`, `frames.csv` and `objects.csv` in `folder`, which stay
    readable if the run is killed, and at the end draws `overlay.png`.

    `names` has the file name for each frame index. It refuses a folder with earlier results.
    """

    folder: str | os.PathLike[str]
    names: tuple[str, ...] = ()
    objects = Input[Segmentation]()
    measurements = Input[Measurements]()

    def is_external(self) -> bool:
        return False

    def setup(self) -> None:
        self._held = contextlib.ExitStack()
        self._pages, self._overlay = 0, Overlay()
        for name in PRODUCTS:
            if Path(self.folder, name).exists():
                raise InputError(f"{self.folder} holds an earlier {name}; choose another folder")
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

    def teardown(self) -> None:
        with self._held:
            if self._pages:  # here and not in flush(), so that a run which fails has one too
                self._overlay.save(Path(self.folder, OVERLAY))

    def _open(self, folder: Path) -> None:
        hold = self._held.enter_context
        self._labels = hold(tifffile.TiffWriter(folder / LABELS, mode="x", bigtiff=True))
        self._objects = hold(contextlib.closing(_Table(folder / OBJECTS)))
        self._frames = hold(contextlib.closing(_Table(folder / FRAMES)))


def _as_text(column: Any) -> list[str]:
    form = "{:.8g}" if column.dtype.kind == "f" else "{:d}"
    return [form.format(value) for value in column.tolist()]
