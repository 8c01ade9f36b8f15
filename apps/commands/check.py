from pathlib import Path
from typing import Annotated

import typer

from ..input_options import GraphFile, Settings


def command(
    file: GraphFile,
    settings: Settings = None,
    picture: Annotated[
        Path | None,
        typer.Option("--draw", metavar="FILE", help="Also draw it: .svg, .png or .pdf."),
    ] = None,
) -> None:
    """Check a graph file and draw it, without opening any device."""
    from ..graph_files import read_graph
    from ..graph_files.drawing import as_text, draw

    graph = read_graph(file, settings or ()).describe()
    typer.echo(as_text(graph))
    if picture:
        draw(graph, picture)
    typer.echo(f"{file} is a valid graph.")
