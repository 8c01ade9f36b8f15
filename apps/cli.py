"""The `ranvier` command. Each module of `commands` holds one, as a function named `command`."""

import importlib
import pkgutil
import sys

import typer

from . import commands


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
        app.command(module.name.replace("_", "-"))(command)
    return app


def main() -> None:
    try:
        build()()
    except Exception as error:
        # Imported late, like the commands' own needs, so that --help answers at once.
        from ranvier.pipeline import NodeError, RanvierError

        cause = error.__cause__ if isinstance(error, NodeError) and error.__cause__ else error
        if not isinstance(cause, RanvierError | OSError):
            raise
        sys.exit(f"ranvier: {cause}")
