from pathlib import Path
from typing import Annotated

import typer

from ..options import THREADS, CpuTime, Device, Out, Seed, Threads, positive


def command(
    data: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="Holds images/NAME.png and masks/NAME.png, or NAME.png and NAME_masks.png. "
            "TIFF serves as well as PNG.",
        ),
    ],
    minutes: Annotated[float, typer.Option(callback=positive, help="Time spent learning.")] = 2,
    cpu_time: CpuTime = False,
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
    device: Device = "cpu",
    threads: Threads = THREADS,
    out: Out = None,
    seed: Seed = 0,
) -> None:
    """Fine-tune or train the image segmenter on your own images and masks."""
    from ranvier.pipeline import InputError
    from ranvier.pipeline.base.extras import require_extra

    if from_scratch and weights:
        raise InputError("--weights and --from-scratch exclude each other")
    if no_attention and not from_scratch:
        raise InputError("--no-attention needs --from-scratch: saved weights fix the network")
    require_extra("torch", "torch")

    from ..segmentation.training import train

    train(
        data,
        start=weights,
        from_scratch=from_scratch,
        attention=not no_attention,
        minutes=minutes,
        cpu_time=cpu_time,
        validation=validation,
        device=device,
        threads=threads,
        out=out,
        seed=seed,
    )
