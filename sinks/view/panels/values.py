"""The general panels: for frames, and for streams that are shown as their values suggest."""

import dataclasses
import itertools
import numbers
import reprlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from ranvier.pipeline import Stamp
from ranvier.pipeline.model.file_sources import UNKNOWN_AGE

from .base import Drawn, Panel
from .pictures import is_picture

_MOST_LINES = 8
_POINTS = 600


def numbers_in(value: object, name: str) -> dict[str, float]:
    """The first few numbers in a value, each named for its place."""
    return dict(itertools.islice(_walk(value, name), _MOST_LINES))


def _walk(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, numbers.Real | np.bool_):
        yield name, float(value)
    elif isinstance(value, np.ndarray) and value.size <= _MOST_LINES:
        yield from _walk(value.squeeze().tolist(), name)
    elif dataclasses.is_dataclass(value):
        yield from _walk(vars(value), name)
    elif hasattr(value, "_asdict"):
        yield from _walk(value._asdict(), name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _walk(item, str(key))
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _walk(item, f"{name}[{number}]")


class TimeAxis:
    """Seconds since a stream's first stamp, without the leaps to and from data of unknown age."""

    _last: float | None = None
    _seconds = 0.0

    def place(self, stamp: Stamp) -> float:
        if self._last is not None and abs(stamp.time - self._last) < UNKNOWN_AGE / 2:
            self._seconds += stamp.time - self._last
        self._last = stamp.time
        return self._seconds


class FramesPanel(Panel):
    """The newest frame of an output that no other panel covers."""

    is_moving = True

    def draw(self) -> Drawn:
        return self.picture(self.latest.pixels, caption=f"frame {self.latest.index}")


class ValuesPanel(Panel):
    """Messages of any type, as a picture, as lines of their first few numbers, or as text."""

    def __init__(self, output: str) -> None:
        super().__init__(output)
        self._axis = TimeAxis()
        self._past: deque[tuple[float, int, dict[str, float]]] = deque(maxlen=_POINTS)

    def take(self, stamp: Stamp, value: Any) -> None:
        super().take(stamp, value)
        self._past.append((self._axis.place(stamp), stamp.seq, numbers_in(value, "value")))

    def draw(self) -> Drawn:
        value, caption = self.latest, f"message {self.stamp.seq}"
        if is_picture(pixels := getattr(value, "pixels", value)):
            return self.picture(pixels, caption=caption)
        seconds, seqs, found = zip(*self._past, strict=True)
        if not found[-1]:
            text = value if isinstance(value, str) else reprlib.repr(value)
            return self.text(text, caption=caption)
        lines = {name: [each.get(name, np.nan) for each in found] for name in found[-1]}
        if min(seconds) == max(seconds):  # all that a finished file holds has one stamp
            return self.lines(seqs, lines, x_label="message", caption=caption)
        x = np.subtract(seconds, seconds[-1])
        return self.lines(x, lines, x_label="seconds", caption=caption)


class NumbersPanel(ValuesPanel):
    """A `ValuesPanel` for a type that is known to be small, so that it can show every message."""

    takes_every_message = True
