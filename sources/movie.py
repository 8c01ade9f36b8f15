"""Movies on disk, finished or still being written, as frames."""

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Frame, InputError, Node, Output, every, notice
from ranvier.pipeline.parameters import require_positive, shared
from ranvier.pipeline.stamp import now

from .formats.axes import parse_axes
from .formats.detect import open_stack
from .formats.stack import Image, MovieWarning, NotYet, Picture, Place, Stack, Watch
from .formats.tiff import Page

_POLL = 0.001
_REOPENING = 0.02


@dataclass(frozen=True)
class MovieInfo:
    """What `inspect_movie` found. `ranvier inspect --json` prints the same fields."""

    frames: int
    """Time points that can be read."""
    channels: int
    planes: int
    height: int
    width: int
    dtype: str
    fps: float | None
    """Time points a second, if the movie states it."""
    positions: int = 1
    format: str = ""
    channel_names: tuple[str, ...] = ()
    missing: int = 0
    """Time points that the numbering skips."""
    notes: tuple[str, ...] = ()
    """What was guessed, left out or found damaged."""


class _Changed(InputError):
    """The images of a movie stop being alike."""


def inspect_movie(
    path: str | os.PathLike[str],
    *,
    channel: int = 0,
    plane: int = 0,
    position: int = 0,
    axes: str | None = None,
    dataset: str | None = None,
) -> MovieInfo:
    """What a movie holds, as `read_frames` would read it. Only one frame's pixels are read.

    Raises InputError if no frame can be read. Damage further on is told in `notes`.
    """
    frames = last = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MovieWarning)
        stack = open_stack(Path(path), axes, dataset, None)
        try:
            for image in _select(stack, Place(channel, plane, position), path):
                assert image is not None
                if not frames:
                    first, pixels = image.time_point, image.picture.read()
                frames, last = frames + 1, image.time_point
        except _Changed as error:
            stack.notes.append(str(error))
    damage = [str(warning.message) for warning in caught if warning.category is MovieWarning]
    if not frames:
        raise InputError(
            damage[0] if damage else f"{path} holds no frame of that channel and plane"
        )
    return MovieInfo(
        frames,
        stack.channels,
        stack.planes,
        pixels.shape[0],
        pixels.shape[1],
        pixels.dtype.name,
        stack.fps,
        stack.positions,
        stack.format,
        stack.channel_names,
        last - first + 1 - frames,
        tuple(dict.fromkeys(stack.notes + damage)),
    )


def read_frames(
    path: str | os.PathLike[str],
    *,
    channel: int = 0,
    plane: int = 0,
    position: int = 0,
    axes: str | None = None,
    dataset: str | None = None,
    follow: bool = False,
    idle: float | None = None,
) -> Iterator[Frame]:
    """Yield the frames of one channel, plane and position, each counted from 0, one at a time.

    `path` is a TIFF, HDF5, NWB or .npy file, a folder of TIFFs, or a pattern such as
    "day1/mouse2_*". `axes` overrides what the file says, as in "TZ3C2": slowest first, with T time,
    Z plane, C channel and P position. `dataset` chooses among the movies of an HDF5 or NWB file.

    With `follow`, it waits for the first frame, and ends after `idle` seconds without a new one.

    Raises InputError for what cannot be read. A truncated file gives its whole frames and a
    MovieWarning.
    """
    watch = _watch(idle) if follow else None
    for frame in _poll(path, Place(channel, plane, position), axes, dataset, watch):
        if frame is None:
            time.sleep(_POLL)
        else:
            yield frame


def _watch(idle: float | None) -> Watch:
    if idle is not None and not idle > 0:
        raise InputError(f"idle must be a positive number of seconds, not {idle!r}")
    return Watch(idle)


def _poll(
    path: str | os.PathLike[str],
    place: Place,
    axes: str | None,
    dataset: str | None,
    watch: Watch | None,
    empty: Callable[..., NDArray[Any]] = np.empty,
) -> Generator[Frame | None, None, None]:
    """Never waits: None means that nothing is new."""
    while True:
        try:
            stack = open_stack(Path(path), axes, dataset, watch)
            break
        except NotYet:
            again = now() + _REOPENING
            while now() < again:
                yield None
    for image in _select(stack, place, path):
        yield image and Frame(
            _read(image.picture, empty), image.time_point, image.seconds, stack.fps
        )


def _read(picture: Picture, empty: Callable[..., NDArray[Any]]) -> NDArray[Any]:
    return picture.read(empty) if isinstance(picture, Page) else picture.read()


def _select(stack: Stack, place: Place, path: object) -> Iterator[Image | None]:
    counts = stack.channels, stack.planes, stack.positions
    for name, wanted, count in zip(Place._fields, place, counts, strict=True):
        if not 0 <= wanted < count:
            raise InputError(
                f"{path} has no {name} {wanted}: it has {count} {name}(s), counted from 0"
            )
    kind, last = None, -1
    for image in stack.images(place):
        if image is None:
            yield None
        elif image.place == place:
            picture = image.picture
            kind = kind or _kind(picture)
            if _kind(picture) != kind:
                raise _Changed(
                    f"{picture.path} has frames of {_kind(picture)}, but those before are {kind}; "
                    "read each part by itself"
                )
            if image.time_point <= last:
                raise InputError(
                    f"{picture.path} has time point {image.time_point} after {last}; give axes to "
                    "read its images in the order that they are stored"
                )
            last = image.time_point
            yield image


def _kind(picture: Picture) -> str:
    return f"{picture.shape[0]}×{picture.shape[1]} {picture.dtype}"


class Movie(Node):
    """Plays a movie as fast as the graph takes it, like a camera (`pace`), or as it is written.

    The parameters are those of `read_frames`. A frame that the movie's own numbering skips is
    counted as `missed`. A followed frame is stamped with the last moment at which it was not yet
    on disk, so one that has waited there counts as old.
    """

    path: str | os.PathLike[str]
    channel: int = 0
    plane: int = 0
    fps: float | None = shared(None, unless="pace")
    pace: bool = False
    position: int = 0
    axes: str | None = None
    dataset: str | None = None
    follow: bool = False
    idle: float | None = None
    frames = Output[Frame]()

    def __post_init__(self) -> None:
        if self.pace and self.follow:
            raise InputError("pace and follow exclude each other: the writer sets the pace")
        if self.fps is not None:
            require_positive(fps=self.fps)
        if self.axes is not None:
            parse_axes(self.axes)
        _watch(self.idle)

    def setup(self) -> None:
        self._period = 0.0
        if self.pace:
            fps = self.fps or open_stack(Path(self.path), self.axes, self.dataset, None).fps
            if fps is None:
                raise InputError(f"{self.path} does not state its frame rate; give fps")
            self._period = 1 / fps
        self.restore(-1)

    def snapshot(self) -> int:
        return self._last

    def restore(self, state: int) -> None:
        self.teardown()
        self._last: int = state
        self._caught_up = 0.0
        place = Place(self.channel, self.plane, self.position)
        watch = Watch(self.idle) if self.follow else None
        self._all = _poll(self.path, place, self.axes, self.dataset, watch, self.frames.buffer)
        self._frames = (frame for frame in self._all if frame is None or frame.index > state)
        self._next: Frame | None = next(self._frames, None)

    def is_live(self) -> bool:
        return self.pace

    def _is_realtime(self) -> bool:
        return self.follow

    @every(lambda self: self._period)
    def emit(self) -> None:
        if self._next is not None:
            if self._last >= 0:
                self.frames.drop("missed", self._next.index - self._last - 1)
            stamp = self.new_stamp(self._caught_up) if self._caught_up else None
            fps = self._rate(self._next.fps)
            self.frames.send(replace(self._next, fps=fps), stamp=stamp)
            self._last = self._next.index
        elif self.follow:
            time.sleep(_POLL)
        looked = now()
        try:
            self._next = next(self._frames)
        except StopIteration:
            self.finish()
        if self.follow and (self._next is None or not self._caught_up):
            self._caught_up = looked

    def _rate(self, own: float | None) -> float | None:
        if self.pace:  # `fps` is then the speed at which it plays
            return own or self._agreed.get("fps") or self.fps
        if own and self.fps and abs(own / self.fps - 1) > 0.1:
            notice(f"{self.path} states a rate of {own:.4g} a second, and not fps = {self.fps:g}.")
        return self.fps or own

    def teardown(self) -> None:
        if hasattr(self, "_all"):
            self._all.close()
