"""The arguments and options that name a command's frames."""

from dataclasses import dataclass
from typing import Annotated

import typer

Input = Annotated[
    str,
    typer.Argument(
        metavar="INPUT",
        help="A TIFF, HDF5, NWB or .npy file; a folder or quoted pattern of TIFFs; a Micro-Manager "
        ".cfg file, or micromanager:demo; or a ZeroMQ publisher such as tcp://127.0.0.1:5555.",
    ),
]
Channel = Annotated[int, typer.Option(min=0, help="The channel, counted from 0.")]
Plane = Annotated[int, typer.Option(min=0, help="The plane, counted from 0.")]


@dataclass(frozen=True, kw_only=True)
class OpenOptions:
    """The options that say how a movie, a camera or a socket is opened."""

    position: Annotated[int, typer.Option(min=0, help="The stage position, counted from 0.")] = 0
    axes: Annotated[
        str | None,
        typer.Option(
            help="Override the file's axes, slowest first, as in TZ3C2: T time, Z plane, "
            "C channel, P position."
        ),
    ] = None
    dataset: Annotated[str | None, typer.Option(help="Which movie of an HDF5 or NWB file.")] = None
    exposure: Annotated[float | None, typer.Option(help="Micro-Manager: seconds of exposure.")] = (
        None
    )
    property: Annotated[
        list[str] | None,
        typer.Option(metavar="DEVICE.NAME=VALUE", help="Micro-Manager: a property to set first."),
    ] = None
    topic: Annotated[str, typer.Option(help="ZeroMQ: the topic that comes before each header.")] = (
        ""
    )
    allow_remote: Annotated[
        bool, typer.Option("--allow-remote", help="ZeroMQ: allow an address beyond this machine.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class StreamOptions(OpenOptions):
    """The options that also say how fast its frames come, and when they end."""

    pace: Annotated[
        bool, typer.Option("--pace", help="Play the movie at its frame rate, like a camera.")
    ] = False
    follow: Annotated[
        bool, typer.Option("--follow", help="Read the movie while it is being written.")
    ] = False
    idle: Annotated[
        float | None,
        typer.Option(help="End after this many seconds without a frame.  [default: never]"),
    ] = None
    frames: Annotated[
        int | None, typer.Option(min=1, help="Micro-Manager: end after this many frames.")
    ] = None
