"""The options that commands which run a graph, or train, share."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Annotated, Literal

import typer


def positive(value: float | None) -> float | None:
    """An option's callback."""
    if value is not None and not 0 < value < math.inf:
        raise typer.BadParameter(f"must be a positive number, not {value:g}")
    return value


@dataclasses.dataclass(frozen=True)
class Launch:
    """How a graph is to be launched. The fields are named after the options."""

    engine: Literal["ray", "inline"] = "ray"
    address: str | None = None
    record: Path | None = None
    no_record: bool = False

    def __post_init__(self) -> None:
        if self.record and self.no_record:
            raise typer.BadParameter("--record and --no-record exclude each other")


Out = Annotated[
    Path | None,
    typer.Option(
        help="Folder for the results.  [default: a new one in ranvier-out]", metavar="DIR"
    ),
]
Engine = Annotated[
    Literal["ray", "inline"], typer.Option(help="Ray actors, or everything in this process.")
]
Record = Annotated[
    Path | None,
    typer.Option(help="Keep the raw data and the run in this folder, for replay.", metavar="DIR"),
]
LiveRecord = Annotated[
    Path | None,
    typer.Option(
        help="Keep the raw data and the run in this folder, for replay.  [default: recording, in "
        "the results folder, if the source is a camera, a socket or a sensor]",
        metavar="DIR",
    ),
]
NoRecord = Annotated[
    bool, typer.Option("--no-record", help="Do not keep a live source's raw data.")
]
Address = Annotated[
    str | None,
    typer.Option(help="Run on the Ray cluster whose head is here.", metavar="HOST:PORT"),
]
LiveView = Annotated[
    bool, typer.Option(help="Serve a page that shows the run and steers it; print its address.")
]
Seed = Annotated[int, typer.Option(min=0, help="Seeds everything that is left to chance.")]
# One core is left to the sources. Batches this small gain little from more than four threads.
THREADS = min(max((os.cpu_count() or 1) - 1, 1), 4)
Threads = Annotated[
    int, typer.Option(min=1, help="The learner's threads.", show_default="cores less one, up to 4")
]
CpuTime = Annotated[
    bool, typer.Option("--cpu-time", help="Count --minutes in CPU time, not on the wall clock.")
]
Device = Annotated[
    Literal["cpu", "cuda", "auto"],
    typer.Option(help="Where to compute. auto takes an NVIDIA GPU if there is one."),
]
