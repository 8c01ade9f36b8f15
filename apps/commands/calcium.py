from pathlib import Path
from typing import Annotated

import typer

from .. import input_options as options
from ..options import Address, Device, Engine, Launch, LiveRecord, LiveView, NoRecord, Out, positive


def command(
    movie: options.Input,
    fps: Annotated[
        float | None,
        typer.Option(callback=positive, help="Frames a second.  [default: as the input states]"),
    ] = None,
    cell_diameter: Annotated[float, typer.Option(min=3, max=100, help="In pixels.")] = 12,
    decay: Annotated[
        float, typer.Option(callback=positive, help="The indicator's decay time, in seconds.")
    ] = 0.5,
    channel: options.Channel = 0,
    plane: Annotated[
        str | None,
        typer.Option(help="A plane, counted from 0; a list such as 0,2; or all.  [default: 0]"),
    ] = None,
    position: options.Position = 0,
    axes: options.Axes = None,
    dataset: options.Dataset = None,
    pace: options.Pace = False,
    follow: options.Follow = False,
    idle: options.Idle = None,
    exposure: options.Exposure = None,
    properties: options.Property = None,
    frames: options.Frames = None,
    topic: options.Topic = "",
    allow_remote: options.AllowRemote = False,
    masks: Annotated[
        Path | None,
        typer.Option(help="Known cells: a label image or a stack of masks, as TIFF or .npy."),
    ] = None,
    piecewise: Annotated[
        bool, typer.Option("--piecewise", help="Also correct motion that bends the tissue.")
    ] = False,
    device: Device = "cpu",
    threads: Annotated[
        int, typer.Option(min=1, max=64, help="For the work on each frame, from 1024×1024 on.")
    ] = 1,
    out: Out = None,
    engine: Engine = "ray",
    address: Address = None,
    record: LiveRecord = None,
    view: LiveView = False,
    no_record: NoRecord = False,
) -> None:
    """Find cells, traces and spikes in a movie or a live stream, frame by frame."""
    from ..calcium.analysis import analyse
    from ..frame_input import FrameInput

    source = FrameInput(
        movie,
        channel=channel,
        position=position,
        axes=axes,
        dataset=dataset,
        pace=pace,
        follow=follow,
        idle=idle,
        exposure=exposure,
        property=properties,
        frames=frames,
        topic=topic,
        allow_remote=allow_remote,
    )
    analyse(
        source,
        planes=plane,
        fps=fps,
        cell_diameter=cell_diameter,
        decay=decay,
        masks=masks,
        piecewise=piecewise,
        device=device,
        threads=threads,
        out=out,
        how=Launch(engine, address, record, no_record),
        view=view,
    )
