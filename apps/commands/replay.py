import sys
from pathlib import Path
from typing import Annotated

import typer

from ..options import LiveView, Out


def command(
    recording: Annotated[Path, typer.Argument(help="A folder made by --record.", metavar="DIR")],
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", help="Rerun with another value. May be repeated.", metavar="NODE.PARAM=VALUE"
        ),
    ] = None,
    script: Annotated[
        Path | None,
        typer.Option(
            help="The script that defines the nodes. It is run up to its call of launch().",
            metavar="FILE",
        ),
    ] = None,
    out: Out = None,
    view: LiveView = False,
) -> None:
    """Run a recording again, and check that every node sends what it sent live.

    No source or actuator is started. Exits with 1 if a message differs. With --view, it keeps
    the recorded pace.
    """
    from ..replaying import replay_and_report

    if not replay_and_report(recording, changes or [], script, out, view):
        sys.exit(1)
