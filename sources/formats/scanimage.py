"""ScanImage's TIFFs: channel varies fastest, then plane, and every page has a frame number."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from ranvier.pipeline import InputError

from .series import Series
from .stack import Image, Images, NotYet, Place, Stack
from .tiff import SOFTWARE, Page, TiffReader
from .watch import Watch

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|Inf)"
_HEADER = re.compile(r'SI\.hChannels\.|"hChannels"|SI[45]\.channelsSave|state\.acq\.savingChannel')
_MOST_CHANNELS = 8


def _field(keys: str, value: str = r"\d+") -> re.Pattern[str]:
    """Of a page's description, which is lines of `key = value`, or JSON."""
    return re.compile(rf'(?:{keys})"? *[=:] *({value})')


_IN_ALL = _field("frameNumbers|Frame Number")
_IN_ACQUISITION = _field("frameNumberAcquisition")
_ACQUISITION = _field("acquisitionNumbers")
_TIMESTAMP = _field(r"frameTimestamps_sec|Frame Timestamp\(s\)", r"-?\d+\.?\d*(?:[eE][-+]?\d+)?")
_EPOCH = _field("epoch", r"\[[\d., ]+\]")


@dataclass(frozen=True)
class Scan:
    """How a ScanImage acquisition lays out its frames, by its header."""

    channels: tuple[str, ...]
    planes: int = 1
    frames_per_plane: int = 1
    flyback: int = 0
    averaged: int = 1
    frame_rate: float | None = None
    rolls_over: bool = False
    has_several_fields: bool = False
    is_fast: bool = False
    """Whether the planes take turns without a stop."""

    @property
    def frames_per_volume(self) -> int:
        return self.planes * self.frames_per_plane + self.flyback

    @property
    def fps(self) -> float | None:
        """A slow stack has no steady rate of volumes, so it is the rate within a slice."""
        if not self.frame_rate or not 0 < self.frame_rate < float("inf"):
            return None
        takes_turns = self.is_fast or self.frames_per_plane == 1
        turns = self.frames_per_volume / self.frames_per_plane if takes_turns else 1
        return self.frame_rate / self.averaged / turns


class _Settings:
    """A header's `key = value` lines, looked up by the end of the key."""

    def __init__(self, text: str) -> None:
        self._text = text

    def text(self, *keys: str) -> str:
        """The value of the first of these keys that is there."""
        for key in keys:
            if found := re.search(rf"\.{re.escape(key)} *= *([^\r\n]*)", self._text):
                return found[1].strip()
        return ""

    def number(self, *keys: str, default: float = 1) -> float:
        found = re.match(_NUMBER, self.text(*keys))
        return float(found[0]) if found else default

    def count(self, *keys: str, default: int = 1) -> int:
        """A setting that is not in use may hold 0 or Inf, which give the default."""
        number = self.number(*keys, default=0)
        return int(number) if 1 <= number < float("inf") else default

    def is_on(self, *keys: str) -> bool:
        return self.text(*keys) in ("true", "1")


def read_scan(first: Page) -> Scan | None:
    """None if ScanImage did not write this page."""
    for text in (first.text(SOFTWARE), first.text()):
        if _HEADER.search(text):
            try:
                return parse_scan(text)
            except (ValueError, RecursionError):
                raise InputError(
                    f"{first.path}: its ScanImage header cannot be read; give axes"
                ) from None
    # Other programs copy the pages' descriptions and drop the header.
    return Scan(()) if _IN_ALL.search(first.text()) and is_own_description(first.text()) else None


def is_own_description(description: str) -> bool:
    """False where ImageJ, OME or tifffile merely quotes ScanImage in a header of its own."""
    return re.match(r'\s*(\{\s*"|frameNumbers|Frame Number)(?!shape)', description) is not None


def _as_lines(value: Any, key: str = "") -> str:
    if isinstance(value, dict):
        return "".join(_as_lines(inner, f"{key}.{name}") for name, inner in value.items())
    return f"{key} = " + json.dumps(value).strip('"_') + "\n"  # infinity is "_Inf_"


def parse_scan(text: str) -> Scan:
    """Of two keys for one setting, the later is that of an older version."""
    if text.lstrip().startswith("{"):
        lenient = re.sub(r"\bInf\b", "Infinity", text.lstrip())
        text = _as_lines(json.JSONDecoder(strict=False).raw_decode(lenient)[0])
    settings = _Settings(text)
    if "state.acq.savingChannel" in text:
        return _parse_version_3(settings)
    averaged = settings.count("hScan2D.logAverageFactor", "acqNumAveragedFrames")
    is_fast = settings.is_on("hFastZ.enable", "fastZEnable")
    planes = settings.count(
        "hStackManager.actualNumSlices", "hStackManager.numSlices", "stackNumSlices"
    )
    if settings.text("hStackManager.enable") in ("false", "0") and not is_fast:
        planes = 1  # the number of slices is left over from an earlier stack
    repeats, flyback = 1, 0
    if planes > 1:
        older = () if is_fast else ("acqNumFrames",)
        repeats = max(settings.count("hStackManager.framesPerSlice", *older) // averaged, 1)
        if is_fast and settings.is_on("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames"):
            keys = "hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames"
            flyback = settings.count(*keys, default=0)
    period = settings.number("hRoiManager.scanFramePeriod", "scanFramePeriod", default=0)
    per_file = settings.count("hScan2D.logFramesPerFile", "loggingFramesPerFile", default=0)
    return Scan(
        tuple(re.findall(r"\d+", settings.text("hChannels.channelSave", "channelsSave"))),
        planes,
        repeats,
        flyback,
        averaged,
        settings.number(
            "hRoiManager.scanFrameRate", "scanFrameRate", default=1 / period if period else 0
        ),
        per_file > 0,
        settings.is_on("hRoiManager.mroiEnable"),
        is_fast,
    )


def _parse_version_3(settings: _Settings) -> Scan:
    averaged = settings.count("acq.numAvgFramesSave")
    planes = settings.count("acq.numberOfZSlices")
    return Scan(
        tuple(n for n in "1234" if settings.is_on(f"acq.savingChannel{n}")) or ("1",),
        planes,
        max(settings.count("acq.numberOfFrames") // averaged, 1) if planes > 1 else 1,
        averaged=averaged,
        frame_rate=settings.number("acq.frameRate", default=0),
    )


def open_scanimage(first: Page, scan: Scan, series: Series, watch: Watch | None) -> Stack:
    notes = []
    stated = len(scan.channels)
    if (repeats := _count_repeats(first, None if stated else watch)) > max(stated, 1):
        notes.append(
            f"Each frame number is on {repeats} pages, which the header does not explain. They "
            "are read as channels; give axes to read them otherwise."
        )
    if repeats > stated:
        scan = replace(scan, channels=tuple(str(n + 1) for n in range(repeats)))
    if scan.has_several_fields:
        notes.append("The scan has several fields (mROI). They stay stacked, as they are stored.")
    flyback = f"{scan.flyback} flyback frame(s) of each volume are left out."
    return Stack(
        "ScanImage TIFF",
        lambda _: _images(scan, series.pages()),
        len(scan.channels),
        scan.planes,
        fps=scan.fps,
        channel_names=scan.channels if repeats <= stated else (),
        notes=notes,
        facts=[flyback] if scan.flyback else [],
        burst=scan.frames_per_plane if scan.is_fast else 1,
    )


def _count_repeats(first: Page, watch: Watch | None) -> int:
    """On how many pages the first frame is. A description that never changes tells nothing."""

    def identity(page: Page) -> list[float | None]:
        return [_read(field, page.text()) for field in (_IN_ALL, _IN_ACQUISITION, _TIMESTAMP)]

    with TiffReader(first.path) as reader:
        while reader.count <= _MOST_CHANNELS and (page := reader.next_page()):
            if identity(page) != identity(first):
                return page.number
        if watch and reader.count <= _MOST_CHANNELS and watch.awaits_more(reader.count):
            raise NotYet
    return 1


def _read(field: re.Pattern[str], text: str) -> float | None:
    found = field.search(text)
    return float(found[1]) if found else None


class EpochClock:
    """Pages' times from the epoch of the first Grab or Loop, though each counts from its own."""

    def __init__(self) -> None:
        self._first: datetime | None = None
        self._epoch, self._offset = "", 0.0

    def seconds(self, description: str) -> float | None:
        if (found := _EPOCH.search(description)) and found[1] != self._epoch:
            self._epoch = found[1]
            with contextlib.suppress(ValueError, OverflowError):  # no date, so no offset
                *fields, second = re.findall(r"[\d.]+", self._epoch)
                year, month, day, hour, minute = map(int, fields)
                epoch = datetime(year, month, day, hour, minute) + timedelta(seconds=float(second))
                self._first = self._first or epoch
                self._offset = (epoch - self._first).total_seconds()
        seconds = _read(_TIMESTAMP, description)
        return None if seconds is None else seconds + self._offset


def _frame_number(scan: Scan, text: str) -> int | None:
    """Counts stored frames from 0, at the start of a volume."""
    overall, within = _read(_IN_ALL, text), _read(_IN_ACQUISITION, text)
    stated = overall if within is None else within
    if stated is None:
        return None
    number = (int(stated) - 1) // scan.averaged
    if scan.planes > 1 and not scan.is_fast and overall is not None and within is not None:
        # Each slice of a slow stack may be an acquisition of its own.
        earlier = int(_read(_ACQUISITION, text) or 1) - 1
        if overall - within < earlier * scan.frames_per_volume * scan.averaged:
            is_in_slice = number < scan.frames_per_plane
            return number + earlier * scan.frames_per_plane * is_in_slice
    return number


def _images(scan: Scan, pages: Iterator[Page | None]) -> Images:
    """Places come from the frame numbers, so that a lost frame shifts nothing after it."""
    frame, channel = -1, len(scan.channels) - 1
    start: int | None = None
    time_point, clock = -1, EpochClock()
    for page in pages:
        if page is None:
            yield None
            continue
        text = page.text()
        is_full = channel == len(scan.channels) - 1
        stated = _frame_number(scan, text)
        number = frame + is_full if stated is None else stated
        if number == frame and not is_full:
            channel += 1
        else:
            volume = number // scan.frames_per_volume
            if start is None or number <= frame:  # a new acquisition numbers its frames afresh
                start = time_point + 1 - volume * scan.frames_per_plane
            frame, channel = number, 0
        assert start is not None
        volume, within = divmod(frame, scan.frames_per_volume)
        plane, repeat = divmod(within, scan.frames_per_plane)
        if plane < scan.planes:
            at = start + volume * scan.frames_per_plane + repeat
            time_point = max(time_point, at)
            yield Image(page, at, Place(channel, plane), clock.seconds(text))
