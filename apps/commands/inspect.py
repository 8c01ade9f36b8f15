import dataclasses
import json
from typing import Annotated

import typer

from ..input_options import Channel, Input, OpenOptions, Plane

FORMAT_VERSION = 1


def command(
    source: Input,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    channel: Channel = 0,
    plane: Plane = 0,
    options: OpenOptions,
) -> None:
    """Say what a movie, camera or stream holds, as Ranvier would read it."""
    from ranvier.pipeline import notice

    from ..frame_input import FrameInput

    info = FrameInput(source, channel, **vars(options)).inspect(plane)
    if as_json:
        typer.echo(json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(info)}))
    else:
        names = ", ".join(f"{n}: {name!r}" for n, name in enumerate(info.channel_names))
        rows = {
            "format": info.format,
            "frames": f"{info.frames}" + (f" ({info.missing} more were lost)" * bool(info.missing)),
            "channels": f"{info.channels}" + (f" ({names})" if names else ""),
            "planes": info.planes,
            "positions": info.positions,
            "size": f"{info.height} rows, {info.width} columns, {info.dtype}",
            "fps": f"{info.fps:.6g}" if info.fps else "not stated; give --fps to analyse it",
        }
        typer.echo("\n".join(f"{label:<10} {value}" for label, value in rows.items()))
    for note in info.notes:
        notice(note)
