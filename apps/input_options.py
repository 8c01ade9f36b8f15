"""The arguments and options that name a command's input: frames, a graph file or a game."""

from pathlib import Path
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
Position = Annotated[int, typer.Option(min=0, help="The stage position, counted from 0.")]
Axes = Annotated[
    str | None,
    typer.Option(
        help="Override the file's axes, slowest first, as in TZ3C2: T time, Z plane, C channel, "
        "P position."
    ),
]
Dataset = Annotated[str | None, typer.Option(help="Which movie of an HDF5 or NWB file.")]
Exposure = Annotated[float | None, typer.Option(help="Micro-Manager: seconds of exposure.")]
Property = Annotated[
    list[str] | None,
    typer.Option(
        "--property", metavar="DEVICE.NAME=VALUE", help="Micro-Manager: a property to set first."
    ),
]
Topic = Annotated[str, typer.Option(help="ZeroMQ: the topic that comes before each header.")]
AllowRemote = Annotated[
    bool, typer.Option("--allow-remote", help="ZeroMQ: allow an address beyond this machine.")
]

GraphFile = Annotated[Path, typer.Argument(metavar="FILE", help="A graph, in TOML.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NODE.PARAM=VALUE", help="Change a parameter; may be repeated."),
]
Game = Annotated[str, typer.Argument(help="An Atari game, such as pong or ms_pacman.")]
Plane = Annotated[int, typer.Option(min=0, help="The plane, counted from 0.")]
Pace = Annotated[
    bool, typer.Option("--pace", help="Play the movie at its frame rate, like a camera.")
]
Follow = Annotated[bool, typer.Option("--follow", help="Read the movie while it is being written.")]
Idle = Annotated[
    float | None,
    typer.Option(help="End after this many seconds without a frame.  [default: never]"),
]
Frames = Annotated[
    int | None, typer.Option(min=1, help="Micro-Manager: end after this many frames.")
]
