from pathlib import Path
from typing import Annotated

import typer

from ..options import CpuTime, Device, Out, Seed, positive


def command(
    tiles: Annotated[
        list[Path], typer.Argument(metavar="TILES...", help="Classified LAS or LAZ, or folders.")
    ],
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="STEM", help="A tile to score and not to train on. May be repeated."),
    ] = None,
    minutes: Annotated[float, typer.Option(callback=positive, help="Time spent learning.")] = 3,
    cpu_time: CpuTime = False,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Carry on from these.  [default: random weights]"),
    ] = None,
    no_attention: Annotated[
        bool, typer.Option("--no-attention", help="Give every neighbour the same weight.")
    ] = False,
    device: Device = "cpu",
    seed: Seed = 0,
    out: Out = None,
) -> None:
    """Train the ground, vegetation and building segmenter on classified tiles."""
    from ..points.teaching import teach

    teach(
        tiles,
        hold_out or [],
        minutes=minutes,
        cpu_time=cpu_time,
        attention=not no_attention,
        start=weights,
        device=device,
        seed=seed,
        out=out,
    )
