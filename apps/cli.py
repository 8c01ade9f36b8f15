"""The `ranvier` command. Each module of `commands` holds one, as a function named `command`."""

import atexit
import functools
import importlib
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import typer

from . import commands
from .shell.interrupts import one_per_burst
from .shell.streams import guarded_streams


def build() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Real-time streaming graphs for live microscopes and closed loops.")(
        lambda: None
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name.replace("_", "-"))(_guarded(command))
    return app


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        # Imported late, like the commands' own needs, so that --help answers at once.
        from ranvier.pipeline.runtime import signals

        from .shell.notes import taking_notes

        with signals.handled(), one_per_burst(), taking_notes():
            command(**options)

    return guarded


def main() -> None:
    status: str | int | None = None
    try:
        with guarded_streams():
            try:
                build()()
            except SystemExit as ending:
                status = ending.code
    except KeyboardInterrupt:
        status = 130
    except Exception as error:
        status = _explain(error)
    # First of the exit hooks, so that a late Ctrl-C does not break off Ray's with a traceback.
    atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)
    if isinstance(status, str):
        from ranvier.pipeline.base.text import printable

        status = printable(status)
    sys.exit(status)


def _explain(error: Exception) -> str:
    """One line for bad input, and the traceback before it for what may be a bug."""
    from ranvier.pipeline import NodeError, RanvierError

    cause = error.__cause__ if isinstance(error, NodeError) and error.__cause__ else error
    if isinstance(cause, RanvierError | OSError):
        return f"ranvier: {cause}"
    reason = str(error).partition("\n")[0] if isinstance(error, NodeError) else repr(error)
    return f"{''.join(traceback.format_exception(error))}ranvier: {reason}"
