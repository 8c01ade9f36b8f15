"""What every format is turned into: a description, and a stream of images that know their place."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray


class MovieWarning(UserWarning):
    """Part of a movie cannot be read. The rest is delivered."""


class NotYet(Exception):
    """Too little of a followed movie is on disk to tell its layout."""


def warn(message: str) -> None:
    # It is about the movie, so it points at no line of code.
    warnings.warn_explicit(message, MovieWarning, "ranvier", 0)


class Picture(Protocol):
    """Stored pixels, which can be read until the stream that gave them moves on."""

    @property
    def path(self) -> Path: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def dtype(self) -> str: ...
    def read(self) -> NDArray[Any]: ...


class Place(NamedTuple):
    """Which of a time point's images."""

    channel: int = 0
    plane: int = 0
    position: int = 0


class Image(NamedTuple):
    picture: Picture
    time_point: int
    place: Place = Place()
    seconds: float | None = None


Images = Iterator[Image | None]
"""None means that a followed movie has nothing new yet."""


@dataclass
class Stack:
    format: str
    images: Callable[[Place], Images]
    """At least the images of this place, in time order. It may be called once."""
    channels: int = 1
    planes: int = 1
    positions: int = 1
    fps: float | None = None
    channel_names: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    """What was guessed or left out, for the user to check."""


class Watch:
    """Decides when a followed movie has ended: after `idle` seconds of looking in vain."""

    def __init__(self, idle: float | None = None) -> None:
        self.idle = math.inf if idle is None else idle
        self._since: float | None = None

    def progress(self) -> None:
        self._since = None

    def waited(self) -> float:
        """Seconds since the first look after the last progress. A slow reader adds nothing."""
        if self._since is None:
            self._since = time.monotonic()
        return time.monotonic() - self._since

    def has_expired(self) -> bool:
        return self.waited() >= self.idle
