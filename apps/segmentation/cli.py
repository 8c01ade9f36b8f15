"""The commands for segmenting images."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..options import (
    THREADS,
    Device,
    LiveLaunch,
    Minutes,
    Plane,
    StreamOptions,
    Threads,
    TrainOptions,
    positive,
)


def segment(
    name: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A PNG, JPEG, BMP, TIFF, HDF5, NWB or .npy file; a folder or quoted pattern of "
            "pictures; a Micro-Manager .cfg file, or micromanager:demo; or a ZeroMQ publisher.",
        ),
    ],
    *,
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
    plane: Plane = 0,
    options: StreamOptions,
    fps: Annotated[
        float | None,
        typer.Option(callback=positive, help="For --pace.  [default: as the movie states]"),
    ] = None,
    device: Device = "cpu",
    threads: Annotated[int, typer.Option(min=1, help="The network's threads.")] = 1,
    how: LiveLaunch,
) -> None:
    """Find, follow and measure nuclei in pictures, a movie or a live stream."""
    from ranvier.operators.devices import choose_device
    from ranvier.operators.segmentation import MeasureObjects, Segment, TrackObjects
    from ranvier.operators.segmentation.measuring import PROPERTIES
    from ranvier.pipeline import InputError

    from ..frame_input import FrameInput
    from .analysis import analyse
    from .inputs import open_input

    device = choose_device(device, "torch")
    is_tracked = track and not mean
    if max_distance is not None and not is_tracked:
        raise InputError("--max-distance is for tracking, which --no-track and --mean leave out")
    source = open_input(FrameInput(name, channel or 0, **vars(options)), channel, plane, fps)
    segmenter = Segment(
        weights,
        diameter=diameter,
        threshold=threshold,
        min_confidence=min_confidence,
        min_area=min_area,
        polarity=polarity,
        device=device,
    )
    tracker = TrackObjects(max_distance) if is_tracked else None
    measurer = MeasureObjects((*PROPERTIES, *(measure or ())))
    analyse(name, source, segmenter, tracker, measurer, mean, threads, how)


def train_segmenter(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="Holds images/NAME.png and masks/NAME.png, or NAME.png and NAME_masks.png. "
            "TIFF serves as well as PNG.",
        ),
    ],
    *,
    minutes: Minutes = 2,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Fine-tune these.  [default: the shipped nuclei model]"),
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Start from random weights.")
    ] = False,
    no_attention: Annotated[
        bool, typer.Option("--no-attention", help="With --from-scratch: a plain U-Net.")
    ] = False,
    validation: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of images kept out, to score on.")
    ] = 0.15,
    threads: Threads = THREADS,
    options: TrainOptions,
) -> None:
    """Fine-tune or train the image segmenter on your own images and masks."""
    from ranvier.pipeline import InputError
    from ranvier.pipeline.base.extras import require_extra

    if from_scratch and weights:
        raise InputError("--weights and --from-scratch exclude each other")
    if no_attention and not from_scratch:
        raise InputError("--no-attention needs --from-scratch: saved weights fix the network")
    require_extra("torch", "torch")

    from .training import train

    train(data, weights, from_scratch, not no_attention, validation, threads, minutes, options)
