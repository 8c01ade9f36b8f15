"""What every format is turned into: a description, and a stream of images that know their place."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ranvier.pipeline import InputError, Notice, notice
from ranvier.pipeline.base.notices import NodeNotices, current_notices

MOST_FRAME_BYTES = 2 << 30


class MovieWarning(Notice):
    """Something about a movie was guessed, left out or found damaged. The rest is delivered."""


class NotYet(Exception):
    """Too little of a followed movie is on disk to tell its layout."""


def warn(message: str, topic: str | None = None) -> None:
    notice(MovieWarning(message), topic=topic)


@contextlib.contextmanager
def held_notices() -> Iterator[NodeNotices]:
    """Collects what is said inside the block, and passes none of it on."""
    held = NodeNotices("")
    held.announce = lambda _: None
    outer = current_notices.set(held)
    try:
        yield held
    finally:
        current_notices.reset(outer)


def check_frame_size(path: Path, shape: tuple[int, int], pixel_bytes: int) -> None:
    if not 0 < shape[0] * shape[1] * pixel_bytes <= MOST_FRAME_BYTES or shape[0] < 0:
        raise InputError(
            f"{path} claims frames of {shape[0]}×{shape[1]}; a frame must have from 1 pixel to "
            f"{MOST_FRAME_BYTES >> 30} GiB"
        )


@dataclass(slots=True)
class Picture(ABC):
    """Stored pixels, which can be read until the stream that gave them moves on."""

    path: Path
    shape: tuple[int, int]
    dtype: str

    @abstractmethod
    def read(self) -> NDArray[Any]: ...


class Place(NamedTuple):
    """Which of a time point's images."""

    channel: int = 0
    plane: int = 0
    position: int = 0


class Image(NamedTuple):
    """Stored pixels, with their place and time in the movie."""

    picture: Picture
    time_point: int
    place: Place = Place()
    seconds: float | None = None


Images = Iterator[Image | None]
"""None means that a followed movie has nothing new yet."""


@dataclass
class Stack:
    """An opened movie of any format: its layout, its rate and a way to go through its images."""

    format: str
    images: Callable[[Place], Images]
    """At least the images of this place, in time order. It may be called once."""
    channels: int = 1
    planes: int = 1
    positions: int = 1
    fps: float | None = None
    channel_names: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    """What was guessed or lost. Each becomes a notice."""
    facts: list[str] = field(default_factory=list)
    """What `inspect_movie` tells besides."""
    is_rate_a_request: bool = False
    """Whether `fps` is what the microscope was asked for, which it may not have kept."""
    is_rate_final: bool = False
    """Whether `fps` is already all that the timestamps have to say."""
    burst: int = 1
    """Time points that a plane gets in a row before the other planes have their turn."""

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.channels, self.planes, self.positions
