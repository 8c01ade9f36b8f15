"""The `ranvier` command, which finds its subcommands by where they are.

Each module of `commands` holds a general one, as a function named `command`. A field's are the
public functions of its `cli.py`.
"""

import atexit
import functools
import importlib.util
import inspect
import pkgutil
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import typer

from . import commands
from .shell.interrupts import one_per_burst
from .shell.option_groups import with_groups_expanded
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
    for name, command in sorted(_commands(), key=lambda named: named[0]):
        app.command(name.replace("_", "-"))(_guarded(with_groups_expanded(command)))
    return app


def _commands() -> Iterator[tuple[str, Callable[..., None]]]:
    for found in pkgutil.iter_modules(commands.__path__):
        yield found.name, importlib.import_module(f"{commands.__name__}.{found.name}").command
    for module in map(_import_alone, Path(__file__).parent.glob("*/cli.py")):
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                yield name, function


def _import_alone(path: Path) -> ModuleType:
    """Without its package, whose `__init__` may take seconds or need an extra."""
    name = f"{__package__}.{path.parent.name}.{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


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
