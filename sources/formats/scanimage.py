"""ScanImage's TIFFs: channel varies fastest, then plane, and every page has a frame number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .series import Series
from .stack import Image, Images, Place, Stack
from .tiff import SOFTWARE, Page

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|Inf)"
_FRAME_NUMBERS = [
    re.compile(rf"^{key} *= *(\d+)", re.MULTILINE)
    for key in ("frameNumberAcquisition", "frameNumbers", "Frame Number")
]
_TIMESTAMP = re.compile(r"^(?:frameTimestamps_sec|Frame Timestamp\(s\)) *= *(-?\d+\.?\d*)", re.M)


@dataclass(frozen=True)
class Scan:
    channels: tuple[str, ...]
    planes: int = 1
    frames_per_plane: int = 1
    flyback: int = 0
    averaged: int = 1
    frame_rate: float | None = None
    rolls_over: bool = False
    has_several_fields: bool = False

    @property
    def frames_per_volume(self) -> int:
        return self.planes * self.frames_per_plane + self.flyback

    @property
    def fps(self) -> float | None:
        if not self.frame_rate:
            return None
        turns = self.frames_per_volume if self.frames_per_plane == 1 else 1
        return self.frame_rate / self.averaged / turns


class _Settings:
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

    def count(self, *keys: str) -> int:
        """A setting that is not in use may hold 0 or Inf, which count as 1."""
        number = self.number(*keys)
        return int(number) if 1 <= number < float("inf") else 1

    def is_on(self, *keys: str) -> bool:
        return self.text(*keys) in ("true", "1")


def read_scan(first: Page) -> Scan | None:
    """None if ScanImage did not write this page."""
    for text in (first.text(SOFTWARE), first.text()):
        if "SI.hChannels.channelSave" in text or "state.acq.savingChannel" in text:
            return parse_scan(text)
    return None


def parse_scan(text: str) -> Scan:
    settings = _Settings(text)
    if "state.acq.savingChannel" in text:
        return _parse_version_3(settings)
    averaged = settings.count("hScan2D.logAverageFactor")
    is_fast = settings.is_on("hFastZ.enable")
    planes = settings.count("hStackManager.actualNumSlices", "hStackManager.numSlices")
    if settings.text("hStackManager.enable") == "false" and not is_fast:
        planes = 1  # the number of slices is left over from an earlier stack
    repeats, flyback = 1, 0
    if planes > 1:
        repeats = max(settings.count("hStackManager.framesPerSlice") // averaged, 1)
        if is_fast and settings.is_on("hFastZ.discardFlybackFrames"):
            flyback = int(settings.number("hFastZ.numDiscardFlybackFrames", default=0))
    return Scan(
        tuple(re.findall(r"\d+", settings.text("hChannels.channelSave"))) or ("1",),
        planes,
        repeats,
        flyback,
        averaged,
        settings.number("hRoiManager.scanFrameRate", default=0),
        settings.number("hScan2D.logFramesPerFile", default=float("inf")) < float("inf"),
        settings.is_on("hRoiManager.mroiEnable"),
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


def open_scanimage(scan: Scan, series: Series) -> Stack:
    notes = []
    if scan.flyback:
        notes.append(f"{scan.flyback} flyback frame(s) of each volume are left out.")
    if scan.has_several_fields:
        notes.append("The scan has several fields (mROI). They stay stacked, as they are stored.")
    return Stack(
        "ScanImage TIFF",
        lambda _: _images(scan, series.pages()),
        len(scan.channels),
        scan.planes,
        fps=scan.fps,
        channel_names=scan.channels,
        notes=notes,
    )


def _images(scan: Scan, pages: Iterator[Page | None]) -> Images:
    """Places come from the frame numbers, so that a lost frame shifts nothing after it."""
    frame, channel = -1, len(scan.channels) - 1
    start: int | None = None
    time_point = -1
    for page in pages:
        if page is None:
            yield None
            continue
        text = page.text()
        stated = next((found for key in _FRAME_NUMBERS if (found := key.search(text))), None)
        is_full = channel == len(scan.channels) - 1
        number = (int(stated[1]) - 1) // scan.averaged if stated else frame + is_full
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
            seconds = _TIMESTAMP.search(text)
            yield Image(page, at, Place(channel, plane), float(seconds[1]) if seconds else None)
