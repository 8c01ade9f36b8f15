"""`run.json`: the graph, the versions and the start of a recorded run."""

import dataclasses
import datetime
import importlib.metadata
import os
import platform
import sys
from pathlib import Path
from typing import Any

from ..base.stamp import CLOCK, now
from ..codec.plain import to_plain
from ..codec.type_names import name_of
from ..model.node import Node
from ..model.plan import Edge, Plan
from .declaration import is_declared

FORMAT = "ranvier recording"
FORMAT_VERSION = 2
_LIBRARIES = {"ranvier", "numpy", "scipy", "numba", "torch", "ray", "tifffile", "scikit-image"}
_EXTERNAL_PARAMETER_BYTES = 16 << 10  # such a node is never rebuilt, and its data is kept anyway


def describe_run(plan: Plan, engine: str) -> dict[str, Any]:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "started": datetime.datetime.now().astimezone().isoformat(),
        "start_time": now(),
        "host": CLOCK,
        "engine": engine,
        "directory": os.getcwd(),
        "script": script and os.path.abspath(script),
        "arguments": sys.argv[1:],
        "versions": installed_versions(),
        "nodes": {name: _describe_node(plan, name) for name in plan.nodes},
        "edges": {edge.name: _describe_edge(edge) for edge in plan.edges},
    }


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for library in sorted(_LIBRARIES):
        for found in importlib.metadata.distributions(name=library):
            versions.setdefault(library, found.version)
    return versions


def _describe_node(plan: Plan, name: str) -> dict[str, Any]:
    placed = plan.nodes[name]
    node, is_external = placed.node, plan.is_external(name)
    room = [_EXTERNAL_PARAMETER_BYTES] * is_external
    placement = {field.name: getattr(placed, field.name) for field in dataclasses.fields(placed)}
    del placement["node"]
    return {
        "class": name_of(type(node)),
        "import_root": _import_root(type(node)),
        "parameters": {key: to_plain(getattr(node, key), *room) for key in node._layout.parameters},
        "paths": _paths_of(node),
        "is_external": is_external,
        "is_declared": is_declared(type(node)),
        "inputs": {key: _type_name(port._type) for key, port in node._layout.inputs.items()},
        "outputs": {key: _type_name(port._type) for key, port in node._layout.outputs.items()},
        **placement,
    }


def _import_root(kind: type) -> str | None:
    """The folder from which a user's own class was imported."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if file is None or kind.__module__.startswith(("ranvier.", "__main__")):
        return None
    depth = kind.__module__.count(".") + (Path(file).stem == "__init__")
    return str(Path(file).absolute().parents[depth])


def _type_name(kind: object) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


def _paths_of(node: Node) -> dict[str, str]:
    """What each path among the parameters led to at the start, which tells inputs from results."""
    found = {}
    for key, parameter in node._layout.parameters.items():
        value = getattr(node, key)
        is_text_path = isinstance(value, str) and "Path" in str(parameter.annotation)
        if is_text_path or isinstance(value, os.PathLike):
            path = Path(value)
            found[key] = "folder" if path.is_dir() else "file" if path.exists() else "nothing"
    return found


def _describe_edge(edge: Edge) -> dict[str, Any]:
    return {
        "source": edge.source,
        "target": edge.target,
        "policy": {"kind": type(edge.policy).__name__, **dataclasses.asdict(edge.policy)},
        "feedback": edge.feedback,
        "initial": [to_plain(value) for value in edge.initial],
    }
