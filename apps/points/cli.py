"""The commands for point clouds."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import Device, LiveLaunch, Minutes, TrainOptions, positive


def lidar(
    source: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="A .bin, .pcd, .las or .laz file, a folder of them, a ROS bag or .mcap file, or "
            "udp://HOST:PORT, the address of this computer to which a Velodyne sends.",
        ),
    ],
    *,
    max_slope: Annotated[
        float, typer.Option(callback=positive, help="The steepest ground, as rise over run.")
    ] = 0.5,
    cell: Annotated[
        float, typer.Option(callback=positive, help="The ground grid's cell, in metres.")
    ] = 1.0,
    tolerance: Annotated[
        float, typer.Option(callback=positive, help="The widest gap in a cluster, in metres.")
    ] = 0.5,
    min_points: Annotated[int, typer.Option(min=1, help="The smallest cluster.")] = 10,
    rate: Annotated[
        float | None,
        typer.Option(callback=positive, help="Scans a second, for --pace and untimed scans (10)."),
    ] = None,
    pace: Annotated[
        bool, typer.Option("--pace", help="Play files at --rate, like a sensor.")
    ] = False,
    segment: Annotated[
        bool,
        typer.Option("--segment", help="Label ground, vegetation and building in aerial tiles."),
    ] = False,
    weights: Annotated[
        Path | None, typer.Option(help="Segment with these weights, not the shipped ones.")
    ] = None,
    topic: Annotated[str | None, typer.Option(help="Which of a bag's topics to read.")] = None,
    model: Annotated[
        str | None, typer.Option(help="The Velodyne model, if its packets do not tell.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(help="The Velodyne's beam calibration, as ROS YAML.")
    ] = None,
    scans: Annotated[
        int | None, typer.Option(min=1, help="End a live run after this many scans.")
    ] = None,
    idle: Annotated[
        float | None,
        typer.Option(callback=positive, help="End a live run after this many silent seconds."),
    ] = None,
    device: Device = "cpu",
    how: LiveLaunch,
) -> None:
    """Find the ground, clusters and tracks in point clouds, scan by scan."""
    from ranvier.operators.devices import choose_device
    from ranvier.operators.points import FindClusters, FindGround, SegmentPoints, TrackBoxes

    from .analysis import analyse, open_source

    clusters, segmenter = FindClusters(tolerance, min_points, choose_device(device, "numba")), None
    if segment or weights:
        segmenter = SegmentPoints(weights, choose_device(device, "torch"))
    speed = (rate or 10) if pace else None
    node = open_source(source, topic, model, calibration, speed, scans, idle)
    ground = FindGround(cell=cell, max_slope=max_slope)
    analyse(source, node, ground, clusters, TrackBoxes(rate), segmenter, how)


def train_point_segmenter(
    tiles: Annotated[
        list[Path], typer.Argument(metavar="TILES...", help="Classified LAS or LAZ, or folders.")
    ],
    *,
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="STEM", help="A tile to score and not to train on. May be repeated."),
    ] = None,
    minutes: Minutes = 3,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Carry on from these.  [default: random weights]"),
    ] = None,
    no_attention: Annotated[
        bool, typer.Option("--no-attention", help="Give every neighbour the same weight.")
    ] = False,
    options: TrainOptions,
) -> None:
    """Train the ground, vegetation and building segmenter on classified tiles."""
    from ranvier.pipeline import InputError
    from ranvier.pipeline.base.extras import require_extra

    if weights and no_attention:
        raise InputError("--weights sets the network, so it excludes --no-attention")
    require_extra("torch", "torch")

    from .training import train

    train(tiles, hold_out or [], weights, not no_attention, minutes, options)
