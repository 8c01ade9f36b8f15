"""OME-TIFF: XML in a file's first page, or in a companion, says what each page of each file is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from ranvier.pipeline import InputError

from .axes import Axes, as_movie
from .names import natural_key
from .plain import pictures_of
from .series import Series
from .stack import Image, Images, Place, Stack
from .tiff import Page, TiffReader

_SECONDS_IN = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}


@dataclass
class OmeTable:
    pages: dict[str, dict[int, tuple[int, Place, float | None]]] = field(default_factory=dict)
    """Time point, place and seconds, by file name and page number."""
    stored: tuple[int, ...] = ()
    fps: float | None = None
    channel_names: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)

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
        for n in range(min(count, total - start)):
            time_point, place = axes.locate(start + n)
            entry = time_point, place._replace(position=position), times.get(start + n)
            table.pages.setdefault(name, {})[page + n] = entry
    if position == 0:
        interval = _seconds(pixels, "TimeIncrement")
        table.fps = 1 / interval if interval else None
        table.stored = tuple(size for size in stated.values() if size > 1)
        names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
        table.channel_names = tuple(names) if all(names) and len(names) == axes.size("C") else ()


def _seconds(element: ElementTree.Element, key: str) -> float | None:
    if key not in element.attrib:
        return None
    return float(element.attrib[key]) * _SECONDS_IN[element.get(f"{key}Unit", "s")]


def open_ome(first: Page, table: OmeTable, series: Series) -> Stack:
    places = [place for pages in table.pages.values() for _, place, _ in pages.values()]
    channels, planes, positions = (max(values) + 1 for values in zip(*places, strict=True))
    return Stack(
        "OME-TIFF",
        lambda _: _images(table, series.pages()),
        channels * first.samples,
        planes,
        positions,
        table.fps,
        table.channel_names,
        table.notes,
    )


def _images(table: OmeTable, pages: Iterator[Page | None]) -> Images:
    start = end = 0
    for page in pages:
        if page is None:
            yield None
            continue
        if page.path.name not in table.pages:  # a folder of sets, each with its own XML
            following = read_table(page)
            if following is None:
                raise InputError(f"{page.path} has no OME-XML, unlike the files before; give axes")
            table, start = following, end
        if entry := table.pages[page.path.name].get(page.number):
            time_point, place, seconds = entry
            end = max(end, start + time_point + 1)
            for sample, picture in enumerate(pictures_of(page)):
                channel = place.channel * page.samples + sample
                yield Image(picture, start + time_point, place._replace(channel=channel), seconds)
