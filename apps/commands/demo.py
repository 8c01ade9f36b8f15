from typing import Annotated

import typer

from ..options import Address, Engine, Launch, LiveView, Out, Record, Seed


def command(
    seconds: Annotated[
        float, typer.Option(min=12, max=600, help="How long to image. The first 8 only watch.")
    ] = 30,
    out: Out = None,
    engine: Engine = "ray",
    seed: Seed = 0,
    record: Record = None,
    address: Address = None,
    view: LiveView = True,
) -> None:
    """Close a loop on the virtual microscope: when one cell fires, stimulate three others."""
    from ..calcium.demo import run_demo

    run_demo(seconds, out, seed, Launch(engine, address, record), view)
