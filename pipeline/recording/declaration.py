"""Which nodes a replay may run: ours that only compute, and those that their author declared so."""

import ast
import contextlib
import dataclasses
import inspect
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ..codec.type_names import is_ours
from ..model.node import Node

_AT_THE_WORLD = "ranvier.sources.", "ranvier.sinks."
_DATA = type(None), bool, int, float, str, bytes


def may_run(node: Node) -> bool:
    kind = type(node)
    if touches_world(kind):
        return False
    if not is_ours(kind.__module__):
        return is_declared(kind) and not node.is_external()
    # A function may also have been assigned over one of its methods.
    given = [v for k, v in vars(node).items() if k in kind._layout.parameters or callable(v)]
    return is_data(given) and not node.is_external()


def touches_world(kind: type[Node]) -> bool:
    """Whether it is, or extends, one of our devices or sockets. No declaration changes that."""
    return any(
        base.is_external is Node.is_external or base.is_external(object.__new__(base))
        for base in kind.__mro__
        if issubclass(base, Node) and base.__module__.startswith(_AT_THE_WORLD)
    )


def is_declared(kind: type[Node]) -> bool:
    """Whether a user's own `is_external` speaks for all the code of a user's class.

    A working node speaks for itself and its bases. A base with no handlers is there to speak for
    its subclasses.
    """
    speaker = next(base for base in kind.__mro__ if "is_external" in vars(base))
    if is_ours(speaker.__module__):
        return False
    if not (issubclass(speaker, Node) and speaker._layout.handlers):
        return True
    added = [vars(base).values() for base in kind.__mro__ if base not in speaker.__mro__]
    return not any(inspect.isroutine(m) or isinstance(m, property) for ms in added for m in ms)


def always_declares(kind: type[Node]) -> bool:
    """For a class that gained its `is_external` after the run, perhaps to say that it is."""
    with contextlib.suppress(AttributeError):  # the answer depends on what `__init__` sets
        return is_declared(kind) and not kind.is_external(object.__new__(kind))
    return False


def source_declares(name: str, import_root: str | None) -> bool:
    """Whether the named class has come to say `return False`. Its file is read, and not run."""
    module, _, title = name.partition(":")
    for root in [*sys.path, import_root or ""]:
        stem = Path(root, *module.split("."))
        for file in stem / "__init__.py", Path(f"{stem}.py"):
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                return any(
                    isinstance(member, ast.FunctionDef)
                    and member.name == "is_external"
                    and ast.unparse(member.body[-1]) == "return False"
                    for found in ast.parse(file.read_bytes()).body
                    if isinstance(found, ast.ClassDef) and found.name == title
                    for member in found.body
                )
    return False


def is_data(value: Any) -> bool:
    """Whether a parameter is free of functions, and of objects with a user's methods."""
    kind = type(value)
    if kind in _DATA or isinstance(value, os.PathLike):
        return True
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    if kind is dict:
        return is_data([*value.items()])
    if is_ours(kind.__module__) and dataclasses.is_dataclass(kind):
        return all(is_data(getattr(value, field.name)) for field in dataclasses.fields(value))
    is_our_tuple = is_ours(kind.__module__) and isinstance(value, tuple)
    return (is_our_tuple or kind in (list, tuple, set, frozenset)) and all(map(is_data, value))
