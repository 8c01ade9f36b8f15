"""A command's INPUT, be it a movie, a camera or a socket, as a description and as a node."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal

from ranvier.pipeline import Frame, Graph, InputError, launch
from ranvier.sources import MicroManagerCamera, Movie, MovieInfo, ZmqSource, inspect_movie
from ranvier.sources.formats.detect import open_stack
from ranvier.sources.formats.stack import NotYet
from ranvier.sources.formats.watch import Watch
from ranvier.sources.zeromq.source import survey

from .options import StreamOptions

Kind = Literal["movie", "camera", "socket"]
DEMO = "micromanager:demo"
_LOOK = 1.5
"""Seconds for which a live input is watched."""
_PATIENCE = 10.0
_OPTIONS: dict[Kind, tuple[str, set[str]]] = {
    "movie": ("a movie", {"channel", "position", "axes", "dataset", "pace", "follow", "idle"}),
    "camera": ("a Micro-Manager camera", {"exposure", "property", "frames"}),
    "socket": ("a ZeroMQ address", {"channel", "topic", "allow_remote", "idle"}),
}
"""Each kind's options. Those of a movie and of a socket are also their nodes' parameters."""


@dataclasses.dataclass(frozen=True)
class FrameInput(StreamOptions):
    """An INPUT with its options. One that does not suit the input is refused."""

    name: str
    channel: int = 0

    def __post_init__(self) -> None:
        noun, fitting = _OPTIONS[self.kind()]
        for field in dataclasses.fields(self):
            if field.name not in {"name", *fitting} and getattr(self, field.name) != field.default:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {noun}")
        if self.kind() == "movie" and self.idle is not None and not self.follow:
            raise InputError("--idle needs --follow")
        self.node(0, None)  # for its checks

    def kind(self) -> Kind:
        if "://" in self.name:
            return "socket"
        return "camera" if self.name == DEMO or self.name.lower().endswith(".cfg") else "movie"

    def node(
        self, plane: int, fps: float | None, planes: Sequence[int] = ()
    ) -> Movie | MicroManagerCamera | ZmqSource:
        """`fps` is a movie's rate or pace, and sets a camera's exposure unless that is given.

        `planes` are all that the graph takes, each with a node of its own.
        """
        options = {name: getattr(self, name) for name in _OPTIONS[self.kind()][1]}
        if self.kind() == "movie":
            return Movie(self.name, plane=plane, fps=fps, **options)
        if self.kind() == "socket":
            others = tuple((self.channel, other) for other in planes if other != plane)
            return ZmqSource(self.name, plane=plane, others=others, **options)
        if plane:
            raise InputError(f"{self.name} has no plane {plane}: a camera has one")
        exposure = 1 / fps if self.exposure is None and fps else self.exposure
        config = "demo" if self.name == DEMO else self.name
        return MicroManagerCamera(config, exposure, self.frames, self._properties())

    def inspect(self, plane: int = 0) -> MovieInfo:
        """A live input is watched for a moment, and `frames` is how many came."""
        node = self.node(plane, None)
        if isinstance(node, Movie):
            return inspect_movie(
                self.name,
                channel=self.channel,
                plane=plane,
                position=self.position,
                axes=self.axes,
                dataset=self.dataset,
            )
        if isinstance(node, ZmqSource):
            channels, planes, frames, notes = survey(node, _LOOK, _PATIENCE)
            return _describe("ZeroMQ stream", frames, channels, planes, notes)
        return _describe("Micro-Manager camera", _watch(node), 1, 1, [])

    def await_planes(self) -> tuple[int, float | None]:
        """The number of planes of a movie that may not have begun yet.

        With it comes the last `time.time()` at which no frame was there, if there was one.
        """
        watch, absent_at = Watch(self.idle), None
        while True:
            looked = time.time()
            with contextlib.suppress(NotYet):
                return open_stack(Path(self.name), self.axes, self.dataset, watch).planes, absent_at
            if not watch.awaited:  # or frames are there, though too few to tell the layout
                absent_at = looked
            time.sleep(0.1)

    def _properties(self) -> dict[str, str | float]:
        properties: dict[str, str | float] = {}
        for setting in self.property or ():
            key, equals, properties[key] = setting.partition("=")
            if not equals:
                raise InputError(f"--property {setting} needs a value, as in Camera.Binning=2")
        return properties


def _watch(camera: MicroManagerCamera) -> list[Frame]:
    graph = Graph()
    graph.add("camera", camera)
    graph.tap(camera.frames, size=64)
    frames: list[Frame] = []
    with launch(graph, engine="inline") as run, contextlib.suppress(TimeoutError, EOFError):
        tap, started = run.tap(camera.frames), time.monotonic()
        while len(frames) < 2 or time.monotonic() - started < _LOOK:
            frame = tap.get(_PATIENCE)
            # Only the first frame's pixels are kept.
            frames.append(dataclasses.replace(frame, pixels=(frames or [frame])[0].pixels))
    if not frames:
        raise InputError(f"the camera gave no frame in {_PATIENCE:g} s; does it await a trigger?")
    return frames


def _describe(
    name: str, frames: list[Frame], channels: int, planes: int, notes: list[str]
) -> MovieInfo:
    first, last = frames[0], frames[-1]
    steps = [
        (b.time - a.time) / (b.index - a.index)
        for a, b in pairwise(frames)
        if a.time is not None and b.time is not None and b.index > a.index
    ]
    period = statistics.fmean(steps) if steps else 0
    return MovieInfo(
        len(frames),
        channels,
        planes,
        first.pixels.shape[0],
        first.pixels.shape[1],
        first.pixels.dtype.name,
        round(1 / period, 2) if period > 0 else None,
        format=name,
        missing=max(last.index - first.index + 1 - len(frames), 0),
        notes=("It is live: the counts and the rate are those of a short look.", *notes),
    )
