from typing import Annotated

import typer

from ..input_options import GraphFile, Settings
from ..options import LiveLaunch, positive


def command(
    file: GraphFile,
    *,
    settings: Settings = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Log what every actuator would do, and do nothing.")
    ] = False,
    seconds: Annotated[
        float | None, typer.Option(callback=positive, help="Stop after this long.")
    ] = None,
    how: LiveLaunch,
) -> None:
    """Run the graph in a TOML file until it ends, or until Ctrl-C."""
    from ..graph_files.running import run_file

    run_file(file, settings or (), dry_run, seconds, how)
