"""The commands for calcium imaging."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from ..options import (
    Channel,
    Device,
    Input,
    Launch,
    LiveLaunch,
    LiveView,
    Seed,
    StreamOptions,
    positive,
)


def calcium(
    movie: Input,
    *,
    fps: Annotated[
        float | None,
        typer.Option(callback=positive, help="Frames a second.  [default: as the input states]"),
    ] = None,
    cell_diameter: Annotated[
        float | None,
        typer.Option(min=3, max=100, help="In pixels.  [default: estimated from the movie]"),
    ] = None,
    decay: Annotated[
        float, typer.Option(callback=positive, help="The indicator's decay time, in seconds.")
    ] = 0.5,
    channel: Channel = 0,
    plane: Annotated[
        str | None,
        typer.Option(help="A plane, counted from 0; a list such as 0,2; or all.  [default: 0]"),
    ] = None,
    options: StreamOptions,
    masks: Annotated[
        Path | None,
        typer.Option(help="Known cells: a label image or a stack of masks, as TIFF or .npy."),
    ] = None,
    bad_frames: Annotated[
        Path | None,
        typer.Option(help="Frames to leave out: their numbers from 0, as text or .npy."),
    ] = None,
    piecewise: Annotated[
        bool | None,
        typer.Option(
            "--piecewise/--no-piecewise",
            help="Also correct motion that bends the tissue.  [default: once it is seen to bend]",
        ),
    ] = None,
    one_photon: Annotated[
        bool | None,
        typer.Option(
            "--one-photon/--no-one-photon",
            help="Model the strong background of a miniscope or an endoscope.  [default: chosen "
            "from the movie]",
        ),
    ] = None,
    offset: Annotated[
        float | None,
        typer.Option(help="The pixel value of darkness.  [default: measured from the noise]"),
    ] = None,
    device: Device = "cpu",
    threads: Annotated[
        int, typer.Option(min=1, max=64, help="For the work on each frame, from 1024×1024 on.")
    ] = 1,
    how: LiveLaunch,
) -> None:
    """Find cells, traces and spikes in a movie or a live stream, frame by frame."""
    from ..frame_input import FrameInput
    from .analysis import analyse

    source = FrameInput(movie, channel, **vars(options))
    settings = {"cell_diameter": cell_diameter, "decay": decay, "piecewise": piecewise}
    settings |= {"one_photon": one_photon, "offset": offset}
    analyse(source, plane, fps, masks, bad_frames, settings, device, threads, how)


@dataclass(frozen=True, kw_only=True)
class _ShownLaunch(Launch):
    """A launch whose page is served unless that is refused."""

    view: LiveView = True


def demo(
    *,
    seconds: Annotated[
        float, typer.Option(min=12, max=600, help="How long to image. The first 8 only watch.")
    ] = 30,
    seed: Seed = 0,
    how: _ShownLaunch,
) -> None:
    """Close a loop on the virtual microscope: when one cell fires, stimulate three others."""
    from .demo import run_demo

    run_demo(seconds, seed, how)
