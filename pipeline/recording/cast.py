"""Making a recorded graph's nodes again. Those that touch the world are never made."""

import copy
import os
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, RecordingError, suggest
from ..graph import Graph
from ..node import Node
from ..plan import Edge, Endpoint
from ..policies import Queue
from ..run import GraphFound
from .plain import from_plain, look_up
from .reader import Recording

UNBOUNDED = Queue(1 << 30)


def graph_of_script(script: Path, recording: Recording) -> Graph:
    """Run a script, with the recorded run's arguments, up to the point where it calls `launch`."""
    if not script.is_file():
        raise InputError(f"{script}: there is no such file")
    before = sys.argv, sys.path[:]
    sys.argv = [str(script), *recording.graph["arguments"]]
    sys.path.insert(0, str(script.absolute().parent))
    GraphFound.is_wanted = True
    try:
        runpy.run_path(str(script), run_name="__main__")
    except GraphFound as found:
        return found.graph
    finally:
        GraphFound.is_wanted = False
        sys.argv, sys.path[:] = before
    raise InputError(f"{script} ended without calling launch()")


def make_edges(recording: Recording, graph: Graph | None) -> dict[str, Edge]:
    """Lossless, since what was dropped is known from the recording."""
    given = {edge.name: edge.initial for edge in graph._plan().edges} if graph else {}
    edges = {}
    for name, edge in recording.graph["edges"].items():
        source, target = Endpoint(*edge["source"]), Endpoint(*edge["target"])
        initial: tuple[object, ...] = ()
        if not recording.graph["nodes"][target.node]["is_external"]:
            initial = given[name] if name in given else tuple(from_plain(edge["initial"]))
        edges[name] = Edge(source, target, UNBOUNDED, edge["feedback"], initial)
    return edges


def make_nodes(
    recording: Recording, graph: Graph | None, changes: Mapping[str, Mapping[str, Any]], out: Path
) -> dict[str, Node]:
    described = recording.graph["nodes"]
    for name in changes:
        if name not in described:
            raise InputError(f"there is no node '{name}'. {suggest(name, described)}")
        if described[name]["is_external"]:
            raise InputError(
                f"'{name}' touches the world, so a replay plays what it sent and cannot change it"
            )
    given = {name: placed.node for name, placed in graph._plan().nodes.items()} if graph else None
    nodes = {}
    for name, description in described.items():
        if description["is_external"]:
            continue
        if given is not None and name not in given:
            raise RecordingError(f"the recorded graph has a node '{name}', and this graph has none")
        changed = changes.get(name, {})
        if given is None:
            node, parameters = _rebuild(recording, name, changed)
        else:
            node = copy.copy(given[name])
            parameters = {key: getattr(node, key) for key in node._layout.parameters}
        parameters |= _moved_paths(recording, description, parameters, out) | dict(changed)
        try:
            Node.__init__(node, **parameters)
        except TypeError as error:
            raise InputError(f"'{name}': {error}") from None
        if node.is_external():
            raise InputError(f"'{name}' would now touch the world, which no replay may do")
        nodes[name] = node
    return nodes


def class_of(description: dict[str, Any]) -> type[Node]:
    """Raises RecordingError."""
    if (root := description.get("import_root")) and root not in sys.path:
        sys.path.append(root)
    kind = look_up(description["class"])
    if not (isinstance(kind, type) and issubclass(kind, Node)):
        raise RecordingError(f"{description['class']} is not a Node class")
    return kind


def _rebuild(
    recording: Recording, name: str, changed: Mapping[str, Any]
) -> tuple[Node, dict[str, Any]]:
    description = recording.graph["nodes"][name]
    try:
        kind = class_of(description)
        recorded = description["parameters"].items()
        parameters = {key: from_plain(value) for key, value in recorded if key not in changed}
    except RecordingError as error:
        script = recording.graph["script"]
        script = script if str(script).endswith(".py") else "FILE.py"
        raise RecordingError(
            f"cannot make '{name}' from the recording alone: {error}. Give the code that builds "
            f"the graph: --script {script}, or graph= in Python."
        ) from None
    return object.__new__(kind), parameters


def _moved_paths(
    recording: Recording, description: dict[str, Any], parameters: dict[str, Any], out: Path
) -> dict[str, Any]:
    """Results go into `out`, so that a replay never writes over those of the live run."""
    moved: dict[str, Any] = {}
    for key, led_to in description["paths"].items():
        if (value := parameters.get(key)) is None:
            continue
        path = Path(recording.graph["directory"], value)
        if led_to == "nothing" or not description["outputs"]:
            path = out if led_to == "folder" else out / path.name
        elif not path.exists():
            continue
        moved[key] = os.fspath(path) if isinstance(value, str) else path
    return moved
