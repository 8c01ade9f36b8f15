from pathlib import Path
from typing import Annotated

import typer

from ..options import Device, Out, Seed, positive


def command(
    tiles: Annotated[
        list[Path], typer.Argument(metavar="TILES...", help="Classified LAS or LAZ, or folders.")
    ],
    hold_out: Annotated[
        list[str] | None,
        typer.Option(metavar="STEM", help="A tile to score and not to train on. May be repeated."),
    ] = None,
    minutes: Annotated[float, typer.Option(callback=positive, help="CPU time to train for.")] = 3,
    attention: Annotated[bool, typer.Option(help="Without it, neighbours weigh the same.")] = True,
    start: Annotated[Path | None, typer.Option(help="Weights to carry on from.")] = None,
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
        attention=attention,
        start=start,
        device=device,
        seed=seed,
        out=out,
    )
