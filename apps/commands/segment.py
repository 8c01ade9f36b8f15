from pathlib import Path
from typing import Annotated, Literal

import typer

from .. import input_options as options
from ..options import Address, Device, Engine, Launch, LiveRecord, LiveView, NoRecord, Out, positive


def command(
    name: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A PNG, JPEG, BMP, TIFF, HDF5, NWB or .npy file; a folder or quoted pattern of "
            "pictures; a Micro-Manager .cfg file, or micromanager:demo; or a ZeroMQ publisher.",
        ),
    ],
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="From train-segmenter.  [default: the nuclei model]"),
    ] = None,
    diameter: Annotated[
        float | None,
        typer.Option(min=3, max=1000, help="In pixels, for objects under 8 or over 60 across."),
    ] = None,
    polarity: Annotated[
        Literal["auto", "bright", "dark"],
        typer.Option(help="Whether objects are brighter or darker than the background."),
    ] = "auto",
    threshold: Annotated[
        float, typer.Option(help="The probability above which a pixel is in an object.")
    ] = 0.5,
    min_confidence: Annotated[
        float, typer.Option(help="From 0 to 1. Lower it to keep doubtful and oddly shaped objects.")
    ] = 0.6,
    min_area: Annotated[int, typer.Option(min=1, help="Leave out objects of fewer pixels.")] = 10,
    track: Annotated[
        bool, typer.Option(help="Keep ids from frame to frame, or number each frame from 1.")
    ] = True,
    max_distance: Annotated[
        float | None,
        typer.Option(
            callback=positive,
            help="Pixels by which an object may stray in a frame.  [default: its diameter]",
        ),
    ] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A further column, such as solidity; may be repeated."),
    ] = None,
    mean: Annotated[
        bool,
        typer.Option("--mean", help="Segment only the mean frame, as for calcium's --masks."),
    ] = False,
    channel: Annotated[
        int | None,
        typer.Option(min=0, help="Counted from 0.  [default: 0, or all of a colour picture]"),
    ] = None,
    plane: options.Plane = 0,
    position: options.Position = 0,
    axes: options.Axes = None,
    dataset: options.Dataset = None,
    pace: options.Pace = False,
    fps: Annotated[
        float | None,
        typer.Option(callback=positive, help="For --pace.  [default: as the movie states]"),
    ] = None,
    follow: options.Follow = False,
    idle: options.Idle = None,
    exposure: options.Exposure = None,
    properties: options.Property = None,
    frames: options.Frames = None,
    topic: options.Topic = "",
    allow_remote: options.AllowRemote = False,
    device: Device = "cpu",
    threads: Annotated[int, typer.Option(min=1, help="The network's threads.")] = 1,
    out: Out = None,
    engine: Engine = "ray",
    address: Address = None,
    record: LiveRecord = None,
    view: LiveView = False,
    no_record: NoRecord = False,
) -> None:
    """Find, follow and measure nuclei in pictures, a movie or a live stream."""
    from ranvier.operators.devices import choose_device
    from ranvier.operators.segmentation import MeasureObjects, Segment, TrackObjects
    from ranvier.operators.segmentation.measuring import PROPERTIES
    from ranvier.pipeline import InputError

    from ..frame_input import FrameInput
    from ..segmentation.analysis import analyse
    from ..segmentation.inputs import open_input

    device = choose_device(device, "torch")
    is_tracked = track and not mean
    if max_distance is not None and not is_tracked:
        raise InputError("--max-distance is for tracking, which --no-track and --mean leave out")
    source = FrameInput(
        name,
        channel=channel or 0,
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
        name,
        open_input(source, channel, plane, fps),
        Segment(
            weights,
            diameter=diameter,
            threshold=threshold,
            min_confidence=min_confidence,
            min_area=min_area,
            polarity=polarity,
            device=device,
        ),
        TrackObjects(max_distance) if is_tracked else None,
        MeasureObjects((*PROPERTIES, *(measure or ()))),
        mean=mean,
        threads=threads,
        out=out,
        how=Launch(engine, address, record, no_record),
        view=view,
    )
