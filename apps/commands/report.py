from pathlib import Path
from typing import Annotated

import typer


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A results folder, or a recording.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The file to write.  [default: DIR/report.html]"),
    ] = None,
) -> None:
    """Write one HTML file with a run's results, commands, latency and drops."""
    from ..report.writing import write_report

    typer.echo(f"Wrote {write_report(folder, out)}")
