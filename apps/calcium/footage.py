"""Finding a finished run's raw frames again, in its movie or in its recording."""

import contextlib
import functools
import glob
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranvier.pipeline import Frame, InputError, RecordingError
from ranvier.pipeline.base.files import atomic_write
from ranvier.pipeline.model.description import type_name
from ranvier.pipeline.recording import Recording
from ranvier.sources import read_frames

from ..export.losses import read_object
from ..frame_input import FrameInput
from ..shell.folder import SUMMARY
from ..shell.raw_data import RECORDING

INPUT = "input.json"
_PLACE = "channel", "position", "axes", "dataset"
_REGISTERING = "ExtractActivity", "Register"


@dataclass(frozen=True)
class Footage:
    """A place that may hold the frames of one plane."""

    name: str
    frames: Callable[[], Iterator[Frame]]
    settings: dict[str, Any]
    """Those of the live run, as far as they are known."""
    is_recording: bool = False


def note_input(folder: Path, source: FrameInput, planes: list[int], record: Path | None) -> None:
    """Before the run, since one that is killed leaves no summary."""
    about: dict[str, Any] = {"format_version": 1, "input": source.name, "planes": planes}
    if source.kind() == "movie":
        about |= {"movie": os.path.abspath(source.name), **{k: getattr(source, k) for k in _PLACE}}
    about["recording"] = record and os.path.abspath(record)
    with atomic_write(folder / INPUT) as file:
        file.write(json.dumps(about, indent=2).encode() + b"\n")


def home_of(folder: Path) -> Path:
    """The run's folder. A plane's results lie one level below it."""
    parent = folder.resolve().parent
    is_below = not _has_run(folder) and _has_run(parent)
    return parent if is_below else folder


def _has_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (INPUT, SUMMARY, RECORDING, "run.json"))


def find_footage(home: Path, name: str, movie: str | None, place: dict[str, Any]) -> list[Footage]:
    """For the plane whose folder has this name, the likeliest first. `place` overrides the run's.

    Raises InputError if there is none.
    """
    run = (read_object(home / SUMMARY) or {}) | (read_object(home / INPUT) or {})
    planes = [int(plane) for plane in run.get("planes", ())] or [0]
    stated = {key: run[key] for key in _PLACE if key in run}
    stated["plane"] = next((n for n in planes if name == f"plane{n}"), planes[0])
    given = [Path(movie), Path(movie, RECORDING)] if movie else []
    if (recording := _open_first(given)) is not None:
        movie = None
    else:
        recording = _open_first([home, home / RECORDING, Path(run.get("recording") or home)])
    recorded = _recorded(recording, name) if recording else []
    path = movie or (None if given else _find_movie(home, run))
    if path is None and recorded:
        if place:
            raise InputError(f"--{next(iter(place))} does not apply to a recording")
        return recorded
    if path is None:
        raise InputError(_nothing_left(home, run, recording))
    frames = functools.partial(read_frames, path, **stated | place)
    found = Footage(path, frames, (recorded[0].settings if recorded else {}) | run)
    return [found] if movie else [found, *recorded]


def _find_movie(home: Path, run: dict[str, Any]) -> str | None:
    """Where it was or, if it has moved with the results, near them."""
    name = str(run.get("input", ""))
    if "movie" not in run and (not name or run.get("live")):
        return None
    near = home.resolve(), *home.resolve().parents[:2]
    tail = Path(name).name if os.path.isabs(name) else name
    paths = [str(run.get("movie", name)), *(str(folder / tail) for folder in near)]
    return next((path for path in paths if os.path.exists(path) or glob.glob(path)), None)


def _nothing_left(home: Path, run: dict[str, Any], recording: Recording | None) -> str:
    if "movie" in run or ("input" in run and run.get("live") is False):
        return f"{run.get('movie', run['input'])} is no longer there; give its place as --movie"
    if recording:
        return (
            f"the recording {recording.folder} does not hold the frames that were analysed; give a "
            "movie of them as --movie"
        )
    lack = f"{home} has no recording, and names no movie"
    if run.get("recording"):
        lack = f"the recording {run['recording']} is no longer there"
    return f"{lack}, so there are no frames to go back to; if they were kept, give them as --movie"


def _open_first(folders: list[Path]) -> Recording | None:
    # What is damaged shows as frames that are missing, of which the user is told.
    found = (folder for folder in folders if (folder / "run.json").is_file())
    return next((Recording(folder, on_damage=lambda *_: None) for folder in found), None)


def _recorded(recording: Recording, name: str) -> list[Footage]:
    """The frames that each analysis was handed, which leaves out those that were dropped."""
    graph, found = recording.describe(), list[Footage]()
    for node, about in graph.nodes.items():
        if about.title not in _REGISTERING or about.inputs.get("frames") != type_name(Frame):
            continue
        after = [graph.nodes[each].parameters for each in sorted(graph.downstream([node]))]
        settings = {key: value for each in after for key, value in each.items() if value}
        frames = functools.partial(_received, recording, f"{node}.frames")
        is_named = name in node or any(Path(str(p.get("folder"))).name == name for p in after)
        with contextlib.suppress(StopIteration, RecordingError):
            next(frames())
            footage = Footage(str(recording.folder), frames, settings | about.parameters, True)
            found.insert(0 if is_named else len(found), footage)
    return found


def _received(recording: Recording, port: str) -> Iterator[Frame]:
    return (message.value for message in recording.received(port) if message.is_kept)
