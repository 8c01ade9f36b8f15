"""Libraries that only some users install."""

import importlib.util

from .errors import RanvierError


class MissingExtra(RanvierError, ImportError):
    """A feature needs libraries that are not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise MissingExtra, naming the install command, unless every top-level module is there."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtra(
                f'this needs {module}: run pip install ".[{extra}]" in Ranvier\'s folder'
            )
