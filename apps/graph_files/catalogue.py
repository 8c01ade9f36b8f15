"""From the `type` in a graph file to the class of a node or a subgraph."""

import ast
import contextlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TypeGuard

from ranvier.pipeline import GraphError, Node, Subgraph, notice
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.base.extras import MissingExtra
from ranvier.pipeline.model.node import Component

GROUP = "ranvier.nodes"


def find_class(name: str, folder: Path) -> type[Component]:
    """Ours or an entry point by its name, or "module:Class" from beside the file or installed."""
    if ":" in name:
        return _own_class(name, folder)
    entries = importlib.metadata.entry_points(group=GROUP)
    offers = sorted({entry.value for entry in entries.select(name=name)})
    for package in _packages():
        if name in _exported(package):
            classes = _node_classes(importlib.import_module(package))  # or it names its extra
            if name in classes:
                for offer in offers:
                    notice(f"'{name}' means Ranvier's own. For the other, write type = \"{offer}\"")
                return classes[name]
    if len(offers) > 1:
        raise GraphError(f"several packages offer '{name}'; as its type, give one of {offers}")
    if offers:
        return _load(entries[name])
    known = sorted(entries.names)
    for package in filter(_exported, _packages()):
        with contextlib.suppress(MissingExtra):
            known += _node_classes(importlib.import_module(package))
    raise GraphError(f"there is no node type '{name}'. {suggest(name, known)}")


def _load(entry: importlib.metadata.EntryPoint) -> type[Component]:
    label = f"the entry point '{entry.name} = {entry.value}'"
    try:
        kind = entry.load()
    except Exception as error:  # another package's code may raise anything
        raise GraphError(f"{label} cannot be loaded: {type(error).__name__}: {error}") from None
    if not _can_be_added(kind):
        raise GraphError(f"{label} must name a subclass of Node or Subgraph")
    return kind


def _packages() -> Iterator[str]:
    yield from ("ranvier.sources", "ranvier.sinks", "ranvier.pipeline")
    for folder in ("ranvier.operators", "ranvier.sources", "ranvier.sinks", "ranvier.apps"):
        found = pkgutil.iter_modules(importlib.import_module(folder).__path__, f"{folder}.")
        yield from (package.name for package in found if package.ispkg)


def _exported(package: str) -> list[str]:
    """Its `__all__`, read from the source, since importing it may need an extra or load Torch."""
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    for statement in ast.parse(Path(spec.origin).read_bytes()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            return list(ast.literal_eval(statement.value))
    return []


def _node_classes(module: ModuleType) -> dict[str, type[Component]]:
    names = getattr(module, "__all__", None) or [n for n in vars(module) if not n.startswith("_")]
    return {name: kind for name in names if _can_be_added(kind := getattr(module, name))}


def _can_be_added(kind: object) -> TypeGuard[type[Component]]:
    return isinstance(kind, type) and issubclass(kind, Component) and kind not in (Node, Subgraph)


def _own_class(name: str, folder: Path) -> type[Component]:
    module_name, _, class_name = name.rpartition(":")
    if module_name.endswith(".py"):
        folder, module_name = (folder / module_name).parent, Path(module_name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))  # the nodes' processes import it from there too
    try:
        module = importlib.import_module(module_name)
    except Exception as error:  # the user's own code may raise anything
        hint = ""
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            hint = f". {suggest(module_name, [path.stem for path in folder.glob('*.py')])}"
        raise GraphError(
            f"'{module_name}' cannot be imported: {type(error).__name__}: {error}{hint}"
        ) from None
    classes = _node_classes(module)
    if class_name not in classes:
        raise GraphError(
            f"{module_name} has no node '{class_name}'. {suggest(class_name, classes)}"
        )
    return classes[class_name]
