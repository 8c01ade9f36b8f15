"""OME-TIFF: XML in a file's first page, or in a companion, says what each page of each file is."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

from ranvier.pipeline import InputError

from .axes import Axes, as_movie
from .names import natural_key
from .plain import pictures_of
from .series import Series
from .stack import Image, Images, Place, Stack, warn
from .tiff import Page, TiffReader

_SECONDS_IN = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
_SECONDS_IN |= {"d": 86400.0, "cs": 1e-2, "ds": 1e-1, "ps": 1e-12}
_PAGES_TO_COME = 200_000
"""How many more pages the XML may list than its files have room for."""
_LEAST_PAGE_BYTES = 64


@dataclass
class OmeTable:
    """What a set's OME-XML says of its pages."""

    pages: dict[str, dict[int, tuple[int, Place, float | None]]] = field(default_factory=dict)
    """Time point, place and seconds, by file name and page number."""
    stored: tuple[int, ...] = ()
    fps: float | None = None
    channel_names: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    started: float | None = None
    """The acquisition's date, in seconds, from which its planes' times count."""
    room: int = _PAGES_TO_COME

    def files(self, folder: Path) -> list[Path]:
        """In the order of their first time points."""
        starts = {folder / name: min(t for t, _, _ in p.values()) for name, p in self.pages.items()}
        return sorted(starts, key=lambda path: (starts[path], natural_key(path)))


def read_table(first: Page) -> OmeTable | None:
    """None if the page has no OME-XML, or only points to a companion that is not there."""
    text = first.text()
    if not text.rstrip().endswith("OME>"):
        return None
    try:
        root = ElementTree.fromstring(text)
        own_id = root.get("UUID", "")
        if (pointer := root.find("{*}BinaryOnly")) is not None:
            companion = first.path.with_name(Path(pointer.attrib["MetadataFile"]).name)
            if not companion.is_file():
                return None
            root = ElementTree.fromstring(_companion_text(companion))
        table = OmeTable()
        with contextlib.suppress(ValueError, OverflowError, OSError):  # the date is optional
            date = root.findtext("{*}Image/{*}AcquisitionDate", "")
            table.started = datetime.fromisoformat(date.strip()).timestamp()
        named = {file.get("FileName") for file in root.iterfind(".//{*}TiffData/{*}UUID")}
        for position, pixels in enumerate(root.iterfind("{*}Image/{*}Pixels")):
            _add_image(table, pixels, position, first, own_id if len(named) > 1 else None)
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(
            f"{first.path}: its OME-XML cannot be read ({error}); give axes to do without it"
        ) from None
    return table if first.path.name in table.pages else None


def _companion_text(path: Path) -> str | bytes:
    if path.suffix.lower() in (".ome", ".xml"):
        return path.read_bytes()
    with TiffReader(path) as reader:
        page = reader.next_page()
        return page.text() if page else ""


def _add_image(
    table: OmeTable, pixels: ElementTree.Element, position: int, first: Page, own_id: str | None
) -> None:
    stated = {k: int(pixels.attrib[f"Size{k}"]) for k in pixels.attrib["DimensionOrder"][:1:-1]}
    if min(stated.values()) < 1:
        raise ValueError("an axis has no size")
    stated["C"] = max(stated["C"] // first.samples, 1)
    axes = Axes(as_movie(stated, [] if position else table.notes))
    total = stated["T"] * stated["Z"] * stated["C"]

    def number_of(element: ElementTree.Element, prefix: str) -> int:
        number = 0
        for letter, size in stated.items():
            number = number * size + int(element.get(prefix + letter, 0))
        return number

    times = {
        number_of(plane, "The"): seconds
        for plane in pixels.iterfind("{*}Plane")
        if (seconds := _seconds(plane, "DeltaT")) is not None
    }
    for data in pixels.iterfind("{*}TiffData"):
        file = data.find("{*}UUID")
        # Files get renamed, and the XML keeps the old name.
        name = first.path.name
        if file is not None and own_id not in (None, file.text):
            name = Path(file.attrib["FileName"]).name
        start, page = number_of(data, "First"), int(data.get("IFD", 0))
        count = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else total))
        count = min(count, total - start)
        if name not in table.pages and (path := first.path.with_name(name)).is_file():
            table.room += path.stat().st_size // _LEAST_PAGE_BYTES
        table.room -= max(count, 0)
        if table.room < 0:
            raise ValueError(f"it claims {total} images, far more than there is room for")
        for n in range(count):
            time_point, place = axes.locate(start + n)
            entry = time_point, place._replace(position=position), times.get(start + n)
            table.pages.setdefault(name, {})[page + n] = entry
    if position == 0:
        interval = _seconds(pixels, "TimeIncrement")
        table.fps = 1 / interval if interval and interval > 0 else None
        table.stored = tuple(size for size in stated.values() if size > 1)
        names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
        table.channel_names = tuple(names) if all(names) and len(names) == axes.size("C") else ()


def _seconds(element: ElementTree.Element, key: str) -> float | None:
    if key not in element.attrib:
        return None
    return float(element.attrib[key]) * _SECONDS_IN[element.get(f"{key}Unit", "s")]


def open_ome(first: Page, table: OmeTable, series: Series, is_growing: bool) -> Stack:
    places = [place for pages in table.pages.values() for _, place, _ in pages.values()]
    channels, planes, positions = (max(values) + 1 for values in zip(*places, strict=True))
    return Stack(
        "OME-TIFF",
        lambda _: _images(table, series.pages(), is_growing),
        channels * first.samples,
        planes,
        positions,
        table.fps,
        table.channel_names,
        table.notes,
        is_rate_a_request=True,
    )


def _images(table: OmeTable, pages: Iterator[Page | None], is_growing: bool) -> Images:
    start = end = 0
    origin, offset = table.started, 0.0
    lacking: dict[Path, int] = {}
    for page in pages:
        if page is None:
            yield None
            continue
        if page.path.name not in table.pages:  # a folder of sets, each with its own XML
            following = read_table(page)
            if following is None:
                raise InputError(f"{page.path} has no OME-XML, unlike the files before; give axes")
            table, start = following, end
            offset = table.started - origin if table.started and origin else 0.0
        listed = table.pages[page.path.name]
        if entry := listed.get(page.number):
            lacking[page.path] = lacking.get(page.path, len(listed)) - 1
            time_point, place, seconds = entry
            seconds = None if seconds is None else seconds + offset
            end = max(end, start + time_point + 1)
            for sample, picture in enumerate(pictures_of(page)):
                channel = place.channel * page.samples + sample
                yield Image(picture, start + time_point, place._replace(channel=channel), seconds)
    if not is_growing and (short := [path for path, count in lacking.items() if count]):
        warn(f"{short[0]} lacks {lacking[short[0]]} of the images that its OME-XML lists")
