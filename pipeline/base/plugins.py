"""Finding what the fields, and installed packages, bring to the view, the report and the export."""

import importlib
import importlib.metadata
from pathlib import Path
from typing import TypeVar

from .notices import notice

T = TypeVar("T")


def registered(base: type[T], group: str, folder: str, module: str) -> list[type[T]]:
    """The subclasses of `base` that name a `payload`: Ranvier's, and then those of other packages.

    Ours are defined in `module` in any package of `folder`, such as `ranvier.apps.calcium.report`.
    Others are entry points of `group`. One that cannot be loaded is a notice, and costs no run.
    """
    kinds: list[type[T]] = []
    places = map(Path, importlib.import_module(folder).__path__)
    for field in sorted({path.parent.name for at in places for path in at.glob(f"*/{module}.py")}):
        name = f"{folder}.{field}.{module}"
        members = vars(importlib.import_module(name)).values()
        kinds += [kind for kind in members if _is_one(kind, base) and kind.__module__ == name]
    for entry in sorted(importlib.metadata.entry_points(group=group), key=lambda each: each.name):
        try:
            if not _is_one(kind := entry.load(), base):
                raise TypeError(f"it is no subclass of {base.__name__} that names a payload")
            kinds.append(kind)
        except Exception as error:  # another package's code may raise anything
            notice(f"The entry point '{entry.name}' of {group} is left out: {error!r}")
    return kinds


def _is_one(kind: object, base: type) -> bool:
    return isinstance(kind, type) and issubclass(kind, base) and hasattr(kind, "payload")
