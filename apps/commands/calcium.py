from pathlib import Path
from typing import Annotated

import typer

from ..input_options import Channel
from ..options import Engine, Out, Record, positive


def command(
    movie: Annotated[str, typer.Argument(metavar="INPUT", help="A movie.")],
    fps: Annotated[
        float | None,
        typer.Option(callback=positive, help="Frames a second.  [default: as the movie states]"),
    ] = None,
    cell_diameter: Annotated[float, typer.Option(min=3, max=100, help="In pixels.")] = 12,
    decay: Annotated[
        float, typer.Option(callback=positive, help="The indicator's decay time, in seconds.")
    ] = 0.5,
    channel: Channel = 0,
    plane: Annotated[int, typer.Option(min=0, help="The plane, counted from 0.")] = 0,
    pace: Annotated[
        bool, typer.Option("--pace", help="Play the movie at its frame rate, like a camera.")
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Read the movie while it is being written.")
    ] = False,
    masks: Annotated[
        Path | None,
        typer.Option(help="Known cells: a label image or a stack of masks, as TIFF or .npy."),
    ] = None,
    out: Out = None,
    engine: Engine = "ray",
    record: Record = None,
) -> None:
    """Find cells, traces and spikes in a calcium movie, frame by frame."""
    from ..calcium.analysis import analyse
    from ..frame_input import FrameInput

    analyse(
        FrameInput(movie, channel, pace=pace, follow=follow),
        plane=plane,
        fps=fps,
        cell_diameter=cell_diameter,
        decay=decay,
        masks=masks,
        out=out,
        engine=engine,
        record=record,
    )
