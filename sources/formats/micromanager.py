"""What Micro-Manager saves: image stacks, whose pages each say where they belong, and NDTiff."""

import json
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from ranvier.pipeline import InputError

from .names import stem_of, tiffs_in
from .series import Series
from .stack import Image, Images, NotYet, Picture, Place, Stack, warn
from .tiff import MICROMANAGER, Page, TiffReader
from .watch import Watch

INDEX_NAME = "NDTiff.index"
_ENTRY = struct.Struct("<IiiiiIii")
_PIXEL_TYPES = {0: "uint8", 1: "uint16", 3: "uint16", 4: "uint16", 5: "uint16", 6: "uint16"}
_LONGEST_FIELD = 1 << 16
_CONTINUATION = re.compile(r"_[1-9]\d*$")


def _number(metadata: str, key: str) -> float | None:
    """One value of an image's JSON, which is too long to parse for every frame."""
    found = re.search(rf'"{key}":\s*"?(-?\d+\.?\d*(?:[eE][-+]?\d+)?)', metadata)
    return float(found[1]) if found else None


def elapsed_seconds(metadata: str) -> float | None:
    elapsed = _number(metadata, "ElapsedTime-ms")
    return None if elapsed is None else elapsed / 1000


def is_image_stack(first: Page) -> bool:
    return "MMStack" in first.path.name and MICROMANAGER in first.tags


def open_image_stack(first: Page, files: list[Path], watch: Watch | None) -> Stack:
    """`files` are what the user named. A stack's continuations past 4 GB join them."""
    try:
        with first.path.open("rb") as file:
            summary = tifffile.read_micromanager_metadata(file, keys={"Summary"})["Summary"]
    except (KeyError, ValueError, MemoryError):
        raise InputError(f"{first.path}: its summary cannot be read; give axes") from None
    stems = {stem_of(path) for path in files}
    heads = [path for path in files if not _continues_any(path, stems)]
    if len({path.name.partition("MMStack")[0] for path in heads}) > 1:
        raise InputError(f"{first.path.parent} holds several acquisitions; name a file of one")
    is_split = not re.search(r"MMStack(_\d+)?$", stem_of(first.path))
    positions = len(heads) if is_split else int(summary.get("Positions", 1))
    if is_split and len(heads) > 1:
        heads.sort(key=_position_of)

    def images(wanted: Place) -> Images:
        head = heads[wanted.position if is_split else 0]

        def belongs(path: Path) -> bool:
            return _continues_any(path, {stem_of(head)})

        series = Series([head, *filter(belongs, tiffs_in(head.parent))], watch, belongs)
        for page in series.pages():
            yield _placed(page, wanted.position if is_split else None) if page else None

    interval = float(summary.get("Interval_ms") or summary.get("WaitInterval") or 0)
    return Stack(
        "Micro-Manager image stack",
        images,
        int(summary.get("Channels", 1)),
        int(summary.get("Slices", 1)),
        positions,
        1000 / interval if interval > 0 else None,
        tuple(summary.get("ChNames", ())),
        is_rate_a_request=True,
    )


def _continues_any(path: Path, stems: set[str]) -> bool:
    head, count = _CONTINUATION.subn("", stem_of(path))
    return count > 0 and head in stems


def _position_of(path: Path) -> int:
    with TiffReader(path) as reader:
        page = reader.next_page()
        return _placed(page, None).place.position if page else 1 << 30


def _placed(page: Page, position: int | None) -> Image:
    if page.samples > 1:
        raise InputError(f"{page.path} is from a colour camera; give axes, as in TC3")
    text = page.text(MICROMANAGER)
    keys = "Frame", "Channel", "Slice", "Position"
    time_point, channel, plane, stated = (int(_number(text, f"{key}Index") or 0) for key in keys)
    place = Place(channel, plane, stated if position is None else position)
    return Image(page, time_point, place, elapsed_seconds(text))


@dataclass
class _Entry(Picture):
    """An image as the NDTiff index gives it."""

    axes: dict[str, Any]
    pixels_at: int
    metadata_at: int
    metadata_length: int

    def metadata(self) -> str | None:
        """None until it is on disk, and with it the pixels that come before."""
        if not self.path.is_file():
            return None
        with self.path.open("rb") as file:
            file.seek(self.metadata_at)
            text = file.read(self.metadata_length)
        is_whole = len(text) == self.metadata_length and text.rstrip(b"\0 \n").endswith(b"}")
        return text.decode(errors="replace") if is_whole else None

    def read(self) -> NDArray[Any]:
        stored = np.dtype(self.dtype).newbyteorder("<")
        count = self.shape[0] * self.shape[1]
        pixels = np.fromfile(self.path, stored, count, offset=self.pixels_at)
        return pixels.reshape(self.shape).astype(self.dtype, copy=False)


def _entries(index: Path, watch: Watch | None) -> Iterator[_Entry | None]:
    with index.open("rb", buffering=0) as file:
        while True:
            start = file.tell()
            lengths = (int.from_bytes(file.read(4), "little") for _ in range(2))
            axes, name = (file.read(min(length, _LONGEST_FIELD)) for length in lengths)
            numbers = file.read(_ENTRY.size).ljust(_ENTRY.size, b"\0")
            pixels_at, width, height, kind, _, metadata_at, length, _ = _ENTRY.unpack(numbers)
            is_whole = file.tell() - start == 8 + len(axes) + len(name) + _ENTRY.size
            # The index is made long and blank, and filled afterwards.
            if is_whole and axes and name and length:
                if kind not in _PIXEL_TYPES:
                    raise InputError(f"{index.parent} holds colour images, which are not read")
                try:
                    path, place = index.with_name(Path(name.decode()).name), json.loads(axes)
                except ValueError:
                    raise InputError(f"{index} is damaged at byte {start}") from None
                dtype = _PIXEL_TYPES[kind]
                size = width * height * np.dtype(dtype).itemsize
                if length < 0 or not 0 < size <= metadata_at - pixels_at or width < 0:
                    raise InputError(f"{index} is damaged at byte {start}")
                yield _Entry(path, (height, width), dtype, place, pixels_at, metadata_at, length)
            elif watch is None or watch.has_expired():
                if axes and not (watch and watch.stopped_at):
                    warn(f"{index} is truncated in its last entry")
                return
            else:
                file.seek(start)
                yield None


def open_ndtiff(index: Path, watch: Watch | None) -> Stack:
    values: dict[str, dict[Any, None]] = {key: {} for key in ("channel", "z", "position", "time")}
    count = 0
    for entry in _entries(index, watch and Watch()):
        if entry is None:
            break
        count += 1
        for key, value in entry.axes.items():
            values.setdefault(key, {})[value] = None
    if watch and len(values["time"]) < 2 and watch.awaits_more(count):
        raise NotYet  # the first time point may not be whole
    for key in values.keys() - {"channel", "z", "position", "time"}:
        if len(values[key]) > 1:
            raise InputError(f"{index.parent} has an axis '{key}', which is not read")
    orders = [list(values[key]) or [None] for key in ("channel", "z", "position")]
    orders = [sorted(o) if all(isinstance(v, int) for v in o) else o for o in orders]
    numbers = [{value: n for n, value in enumerate(order)} for order in orders]

    def images(wanted: Place) -> Images:
        for entry in _entries(index, watch):
            if entry is None:
                yield None
                continue
            found = zip(numbers, ("channel", "z", "position"), strict=True)
            place = Place(*(known.get(entry.axes.get(key), -1) for known, key in found))
            if place != wanted:
                if watch:
                    watch.progress()
                continue
            while (metadata := entry.metadata()) is None and watch:
                watch.saw_part()
                if watch.has_expired():
                    break
                yield None
            if watch:
                watch.progress()
            if metadata is None:
                warn(f"{entry.path} is truncated: it lacks images that {INDEX_NAME} lists")
                return
            yield Image(entry, int(entry.axes.get("time", 0)), wanted, elapsed_seconds(metadata))

    names = tuple(str(name) for name in orders[0] if name is not None)
    channels, planes, positions = map(len, orders)
    return Stack("Micro-Manager NDTiff", images, channels, planes, positions, channel_names=names)
