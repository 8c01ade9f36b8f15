"""Movies on disk, as frames."""

import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tifffile

from ranvier.pipeline import Frame, InputError, Node, Output, every
from ranvier.pipeline.parameters import require_positive


@dataclass(frozen=True)
class MovieInfo:
    frames: int
    channels: int
    planes: int
    height: int
    width: int
    dtype: str
    fps: float | None


def _open(path: str | os.PathLike[str]) -> tifffile.TiffFile:
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such file")
    if not Path(path).stat().st_size:
        raise InputError(f"{path} is empty")
    try:
        return tifffile.TiffFile(path)
    except tifffile.TiffFileError:
        raise InputError(f"{path} is not a TIFF file") from None


def inspect_movie(path: str | os.PathLike[str]) -> MovieInfo:
    """What a movie holds, without reading its pixels."""
    with _open(path) as tiff:
        first = tiff.pages.first
        interval = (tiff.imagej_metadata or {}).get("finterval")
        size = first.imagelength, first.imagewidth
        return MovieInfo(len(tiff.pages), 1, 1, *size, str(first.dtype), interval and 1 / interval)


def read_frames(
    path: str | os.PathLike[str], *, channel: int = 0, plane: int = 0
) -> Iterator[Frame]:
    """Yield a movie's frames one at a time."""
    if channel or plane:
        raise InputError(f"{path} has one channel and one plane")
    with _open(path) as tiff:
        for index, page in enumerate(tiff.pages):
            yield Frame(page.asarray(), index)


class Movie(Node):
    """Plays a movie, as fast as the graph takes it or, with `pace`, like a camera."""

    path: str | os.PathLike[str]
    channel: int = 0
    plane: int = 0
    fps: float | None = None
    pace: bool = False
    frames = Output[Frame]()

    def setup(self) -> None:
        self._period = 0.0
        self._next: Frame | None = None
        if self.pace:
            fps = inspect_movie(self.path).fps if self.fps is None else self.fps
            if fps is None:
                raise InputError(f"{self.path} does not state its frame rate; give fps")
            require_positive(fps=fps)
            self._period = 1 / fps
        self.restore(0)

    def is_live(self) -> bool:
        return self.pace

    @every(lambda self: self._period)
    def emit(self) -> None:
        if self._next is not None:
            self.frames.send(self._next)
            self._sent += 1
            self._next = next(self._frames, None)
        if self._next is None:
            self.finish()

    def snapshot(self) -> int:
        return self._sent

    def restore(self, state: int) -> None:
        self._sent: int = state
        frames = read_frames(self.path, channel=self.channel, plane=self.plane)
        self._frames = itertools.islice(frames, state, None)
        self._next = next(self._frames, None)
