"""TIFFs whose images take turns in a fixed order: plain stacks, ImageJ's and tifffile's."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ranvier.pipeline import InputError

from .axes import Axes, as_movie, ask_for_axes
from .micromanager import elapsed_seconds
from .scanimage import EpochClock, is_own_description
from .series import Series
from .stack import Image, Images, Picture, Stack
from .tiff import MICROMANAGER, ZEISS_LSM, Page

_UNITS = {
    "(n|nano)(s|sec|second)": 1e-9,
    r"(u|µ|μ|\\u00b5|\\u03bc|micro)(s|sec|second)": 1e-6,
    "(m|milli)(s|sec|second)": 1e-3,
    "s|sec|second": 1.0,
    "min|minute": 60.0,
    "h|hr|hour": 3600.0,
    "d|day": 86400.0,
}
"""ImageJ's unit of time is free text."""
_IMAGEJ_NUMBERS = dict.fromkeys(("frames", "slices", "channels"), r"[1-9]\d*")
_IMAGEJ_NUMBERS["finterval"] = r"-?\d+\.?\d*([eE][-+]?\d+)?|NaN|Infinity"


@dataclass
class _Colour(Picture):
    """One colour of a page."""

    page: Page
    which: int

    def read(self) -> NDArray[Any]:
        pixels: NDArray[Any] = self.page.read()[self.which].copy()
        return pixels


def pictures_of(page: Page) -> list[Picture]:
    if page.samples == 1:
        return [page]
    return [_Colour(page.path, page.shape, page.dtype, page, n) for n in range(page.samples)]


def in_turn(pages: Iterator[Page | None], axes: Axes) -> Images:
    """Give each image its place by counting."""
    number, clock = 0, EpochClock()
    is_timed = True
    for page in pages:
        if page is None:
            yield None
            continue
        if page.follows_loss:
            if math.prod(axes.counts) > page.samples:
                raise InputError(
                    f"images are missing before {page.path}, so its channels and planes cannot be "
                    "told apart; read the files from there on by themselves"
                )
            number += page.samples
        seconds = _seconds_of(page, clock) if is_timed else None
        is_timed = is_timed and (number > 0 or seconds is not None)
        for picture in pictures_of(page):
            yield Image(picture, *axes.locate(number), seconds)
            number += 1


def _seconds_of(page: Page, clock: EpochClock) -> float | None:
    if MICROMANAGER in page.tags:
        return elapsed_seconds(page.text(MICROMANAGER))
    return clock.seconds(page.text()) if is_own_description(page.text()) else None


def stack_in_turn(name: str, series: Series, axes: Axes) -> Stack:
    return Stack(name, lambda _: in_turn(series.pages(), axes), *axes.counts)


def stated_shape(first: Page) -> tuple[int, ...]:
    """The sizes that an ImageJ or tifffile header states, without rows and columns."""
    if header := _imagej_header(first):
        sizes = [int(header.get(key, 1)) for key in ("frames", "slices", "channels")]
    else:
        sizes = _shaped_header(first).get("shape", [])[: -2 if first.samples == 1 else -3]
    return tuple(size for size in (*sizes, first.samples) if size > 1)


def stated_rate(first: Page, notes: list[str]) -> float | None:
    """From ImageJ's frame interval. Its `fps` is only the speed of playback."""
    header = _imagej_header(first)
    interval, unit = float(header.get("finterval", 0)), header.get("tunit", "").strip() or "sec"
    if not 0 < interval < math.inf:
        return None
    for names, seconds in _UNITS.items():
        if re.fullmatch(rf"({names})s?\.?", unit.lower()):
            return 1 / (interval * seconds)
    notes.append(f"The frame interval has the unknown unit {unit!r:.20}, so it gives no rate.")
    return None


def open_plain(first: Page, series: Series) -> Stack:
    if ZEISS_LSM in first.tags:
        raise InputError(f"{first.path} is a Zeiss LSM file, whose axes are not read; give axes")
    notes: list[str] = []
    if header := _imagej_header(first):
        keys = {"T": "frames", "Z": "slices", "C": "channels"}
        sizes = as_movie({k: int(header.get(key, 1)) for k, key in keys.items()}, notes)
    else:
        sizes = _shaped_sizes(first, notes)
    if first.samples > 1:
        sizes["C"] = sizes.pop("C", 1) * first.samples
    stack = stack_in_turn("ImageJ TIFF" if header else "TIFF", series, Axes(sizes))
    stack.fps, stack.notes = stated_rate(first, notes), notes
    if first.samples > 1:
        stack.facts.append(f"The {first.samples} colour samples of a pixel are read as channels.")
    return stack


def _imagej_header(page: Page) -> dict[str, str]:
    text = page.text()
    lines = text.splitlines() if text.startswith("ImageJ=") else []
    header = dict(line.split("=", 1) for line in lines if "=" in line)
    for key, form in _IMAGEJ_NUMBERS.items():
        if key in header and not re.fullmatch(form, header[key].strip()):
            raise InputError(f"{page.path} is damaged: its header says {key}={header[key]:.20}")
    return header


def _shaped_header(page: Page) -> dict[str, Any]:
    text = page.text()
    try:
        header: dict[str, Any] = json.loads(text) if text.startswith('{"shape": [') else {}
    except ValueError:  # somebody's own text
        return {}
    return header


def _shaped_sizes(first: Page, notes: list[str]) -> dict[str, int]:
    header = _shaped_header(first)
    shape = header.get("shape", [])
    if shape[-3:] == [*first.shape, 1]:
        shape = shape[:-1]
    leading = shape[: -2 if first.samples == 1 else -3]
    if first.samples > 1 and first.is_planar and math.prod(leading) == 1:
        raise InputError(
            f"{first.path} is one RGB page of {first.samples} samples, which may be frames or "
            "colours; give axes: T for frames, C for colours"
        )
    if not all(isinstance(size, int) for size in shape):
        raise InputError(f"{first.path} is damaged: its header gives the shape {shape}")
    letters = str(header.get("axes", "")).upper().ljust(len(leading), "?")
    found = [(k, size) for k, size in zip(letters, leading, strict=False) if size > 1]
    sizes = {k if k in "ZCP" else "T": size for k, size in found}
    if len(sizes) < len(found):
        raise ask_for_axes(first.path, shape)
    return as_movie(sizes, notes)
