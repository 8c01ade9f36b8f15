"""Whether a command's INPUT is a movie or a stream, or else pictures that need not be alike."""

from dataclasses import dataclass, replace
from pathlib import Path

from ranvier.pipeline import InputError, notice
from ranvier.sources import MicroManagerCamera, Movie, MovieInfo, Pictures, ZmqSource
from ranvier.sources.formats.names import is_tiff_name
from ranvier.sources.formats.tiff import TiffReader
from ranvier.sources.pictures import find_pictures

from ..frame_input import FrameInput


@dataclass(frozen=True)
class OpenedInput:
    """The source node for an INPUT, with what is known of its frames before the run."""

    node: Movie | MicroManagerCamera | ZmqSource | Pictures
    total: int | None = None
    names: tuple[str, ...] = ()
    """Each frame's file, if each has its own."""


def open_input(
    source: FrameInput, channel: int | None, plane: int, fps: float | None
) -> OpenedInput:
    """`channel` is as the user gave it: without one, a colour picture is taken whole."""
    if fps is not None and not source.pace:
        raise InputError("--fps needs --pace")
    if source.kind() != "movie" or source.follow:
        return OpenedInput(source.node(plane, fps), source.frames)
    files = find_pictures(Path(source.name))
    tiffs = [file for file in files if is_tiff_name(file.name)]
    is_plain = not plane and replace(source, channel=0, pace=False) == FrameInput(source.name)
    if files and not tiffs and not is_plain:
        raise InputError(
            f"{source.name} is not a movie, so --plane, --position, --axes and --dataset do not "
            "apply"
        )
    if files and is_plain and (total := _count_pictures(source, files, tiffs)):
        if source.pace and fps is None:
            raise InputError(f"{source.name} does not state its frame rate; give --fps")
        names = tuple(file.name for file in files) if total == len(files) else ()
        return OpenedInput(Pictures(source.name, channel, fps), total, names)
    info = source.inspect(plane)
    if channel is None and info.channels > 1:
        notice(f"This is channel 0 of {info.channels}; --channel chooses another.")
    if len(files) > len(tiffs):
        notice(f"{len(files) - len(tiffs)} picture(s) beside the movie are left out.")
    return OpenedInput(source.node(plane, fps), info.frames)


def _count_pictures(source: FrameInput, files: list[Path], tiffs: list[Path]) -> int | None:
    """None if the files make a movie, which has times and axes that pictures lack."""
    if not tiffs:
        return len(files)
    pages, colours = _survey(tiffs[0])
    are_stills = pages == 1 and all(_survey(file)[0] <= 1 for file in tiffs[1:])
    try:
        info: MovieInfo = replace(source, channel=0).inspect()
    except InputError:
        if are_stills and len(files) > 1:
            return len(files)
        raise
    if info.channels * info.planes * info.positions > colours:
        return None
    if are_stills:
        is_timed = info.fps is not None and info.frames == len(files) and colours == 1
        return None if is_timed else len(files)
    if colours > 1:
        return sum(_survey(file)[0] for file in tiffs) + len(files) - len(tiffs)
    return pages if len(files) == 1 and pages > info.frames else None


def _survey(tiff: Path) -> tuple[int, int]:
    """How many pages it has, and how many samples a pixel if they are colours."""
    colours = 1
    with TiffReader(tiff) as reader:
        while page := reader.next_page():
            if page.samples in (3, 4) and not page.is_planar:
                colours = page.samples
        return reader.count, colours
