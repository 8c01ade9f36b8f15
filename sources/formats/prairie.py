"""PrairieView's folders, read by their XML, which names every frame's file."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ranvier.pipeline import InputError

from .rates import usual_rate
from .stack import Image, Images, Place, Stack, warn
from .tiff import TiffReader


class _Listed(NamedTuple):
    """One image as PrairieView's XML lists it."""

    time_point: int
    plane: int
    channel: int
    channel_name: str
    file: str
    page: int
    seconds: float | None
    is_line_scan: bool


def is_prairie_xml(path: Path) -> bool:
    if path.suffix.lower() != ".xml" or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        return b"<PVScan" in file.read(1024)


def open_prairie(xml: Path) -> Stack:
    notes = []
    listed: list[_Listed] = []
    try:
        listed.extend(_read_xml(xml))
    except ElementTree.ParseError:
        notes.append(f"{xml} is truncated. Only the {len(listed)} images that it lists are read.")
    except (KeyError, ValueError) as error:
        raise InputError(f"{xml} cannot be read as PrairieView's: {error!r}") from None
    if not any((xml.parent / entry.file).is_file() for entry in listed):
        raise InputError(
            f"none of the TIFFs that {xml} lists is there; if the folder holds RAWDATA files, "
            "convert them with PrairieView's Image-Block Ripping Utility"
        )
    names = dict(sorted({entry.channel: entry.channel_name for entry in listed}.items()))
    channels = list(names)

    def chosen(place: Place) -> list[_Listed]:
        return [e for e in listed if (e.channel, e.plane) == (channels[place.channel], place.plane)]

    # The rate comes from the times, since averaging and pauses leave the stated frame period off.
    times = [(e.time_point, e.seconds) for e in chosen(Place()) if e.seconds is not None]
    return Stack(
        "PrairieView",
        lambda place: _images(xml.parent, chosen(place), place),
        len(channels),
        max(entry.plane for entry in listed) + 1,
        fps=None if listed[0].is_line_scan else usual_rate(times),
        channel_names=tuple(names.values()),
        notes=notes,
        is_rate_final=True,
    )


def _read_xml(xml: Path) -> Iterator[_Listed]:
    time_point = plane = -1
    kind = ""
    with xml.open("rb") as stream:
        for event, element in ElementTree.iterparse(stream, ("start", "end")):
            if (event, element.tag) == ("start", "Sequence"):
                kind, plane = element.get("type", ""), -1
                if element.get("bidirectionalZ") == "True":
                    raise InputError(f"{xml}: planes scanned in both directions are not read")
            elif (event, element.tag) == ("end", "Frame"):
                plane = plane + 1 if "ZSeries" in kind else 0
                time_point += plane == 0
                clock = element.get("absoluteTime")
                for file in element.iterfind("File"):
                    channel = file.attrib["channel"]
                    yield _Listed(
                        time_point,
                        plane,
                        int(channel),
                        file.get("channelName", channel),
                        Path(file.attrib["filename"]).name,
                        int(file.get("page", 1)) - 1,
                        None if clock is None else float(clock),
                        kind == "Linescan",
                    )
                element.clear()


def scans_volumes(folder: Path) -> bool | None:
    """What the start of a scan's XML says, which need not be whole. None without one."""
    for xml in filter(is_prairie_xml, folder.glob("*.xml")):
        with xml.open("rb") as file:
            if found := re.search(rb'<Sequence [^>]*?type="([^"]*)"', file.read(1 << 20)):
                return b"ZSeries" in found[1]
    return None


def _images(folder: Path, entries: list[_Listed], place: Place) -> Images:
    missing = []
    with ExitStack() as open_file:
        reader: TiffReader | None = None
        for entry in entries:
            path, page = folder / entry.file, None
            if path.is_file():
                if reader is None or reader.path != path or reader.count > entry.page:
                    open_file.close()
                    reader = open_file.enter_context(TiffReader(path))
                while (page := reader.next_page()) and page.number < entry.page:
                    pass
            if page:
                yield Image(page, entry.time_point, place, entry.seconds)
            else:
                missing.append(path)
    if missing:
        warn(f"{len(missing)} listed image(s) are missing or truncated, first in {missing[0]}")
