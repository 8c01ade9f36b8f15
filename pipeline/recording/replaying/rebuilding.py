"""Making a recorded graph's nodes again. Those that may touch the world are never made."""

import copy
import os
import runpy
import sys
import threading
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from ...base.errors import InputError, RecordingError, suggest
from ...codec.plain import from_plain, is_plain_data
from ...codec.type_names import is_ours, look_up
from ...model.graph import Graph
from ...model.graph_found import GraphFound
from ...model.node import Node
from ...model.plan import Edge, Endpoint
from ...model.policies import Queue
from ..declaration import (
    always_declares,
    is_data,
    is_declared,
    may_run,
    source_declares,
    touches_world,
)
from ..reader import Recording

UNBOUNDED = Queue(1 << 30)
_DECLARATION = "`def is_external(self): return False`"


def graph_of_script(script: Path, recording: Recording) -> Graph:
    """Run a script, with the recorded run's arguments, up to the point where it calls `launch`."""
    if not script.is_file():
        raise InputError(f"{script}: there is no such file")
    before, threads = (sys.argv, sys.path[:]), set(threading.enumerate())
    sys.argv = [str(script), *recording.graph["arguments"]]
    sys.path.insert(0, str(script.absolute().parent))
    GraphFound.is_wanted = True
    try:
        runpy.run_path(str(script), run_name="__main__")
    except GraphFound as found:
        return found.graph
    finally:
        # A thread that the script has left behind may call launch() yet.
        GraphFound.is_wanted = not threads.issuperset(threading.enumerate())
        sys.argv, sys.path[:] = before
    raise InputError(f"{script} ended without calling launch() on its main thread")


def refuse_in_replay(node: Node) -> None:
    """A script may try its devices by hand before it launches."""
    if GraphFound.is_wanted and not (node._layout.inputs and may_run(node)):
        raise InputError(
            f"the script drives a {type(node).__name__} before launch(), and that may touch the "
            "world. Replay with a copy of the script that does not."
        )


def make_edges(
    recording: Recording, graph: Graph | None, running: Container[str]
) -> dict[str, Edge]:
    """Lossless, since what was dropped is known from the recording."""
    given = {edge.name: edge.initial for edge in graph._plan().edges} if graph else {}
    edges = {}
    for name, edge in recording.graph["edges"].items():
        source, target = Endpoint(*edge["source"]), Endpoint(*edge["target"])
        initial: tuple[object, ...] = ()
        if target.node in running:
            is_users = not is_ours(recording.graph["nodes"][target.node]["class"])
            initial = given[name] if name in given else tuple(from_plain(edge["initial"], is_users))
        edges[name] = Edge(source, target, UNBOUNDED, edge["feedback"], initial)
    return edges


def make_nodes(
    recording: Recording, graph: Graph | None, changes: Mapping[str, Mapping[str, Any]], out: Path
) -> dict[str, Node]:
    """Those that the replay runs."""
    described = recording.graph["nodes"]
    for name in changes.keys() - described.keys():
        raise InputError(f"there is no node '{name}'. {suggest(name, described)}")
    given = {name: placed.node for name, placed in graph._plan().nodes.items()} if graph else None
    nodes = {}
    for name in described:
        changed = changes.get(name, {})
        if kind := class_to_run(recording, name, given):
            nodes[name] = make_node(recording, name, kind, given and given[name], changed, out)
        elif name in changes and (why := why_undeclared(recording, name)):
            raise InputError(f"a replay does not run '{name}', and so cannot change it. {why}")
        elif name in changes:
            raise InputError(
                f"'{name}' touches the world, so a replay plays what it sent and cannot change it"
            )
    return nodes


def class_to_run(
    recording: Recording, name: str, given: Mapping[str, Node] | None = None
) -> type[Node] | None:
    """None for a node that is played from the disk. No user's module is imported for one."""
    description = recording.graph["nodes"][name]
    if _is_external(recording, name):
        return None
    if given is not None:
        if name not in given:
            raise RecordingError(f"the recorded graph has a node '{name}', and this graph has none")
        return type(given[name]) if may_run(given[name]) else None
    if is_ours(label := description["class"]):
        if not is_plain_data([*description["parameters"].values()]):
            return None
    elif not (description.get("is_declared") or _is_declared_by_now(description)):
        return None
    try:
        kind = _import_class(description)
    except RecordingError as error:
        raise _needs_script(recording, name, error) from None
    return kind if (is_ours(label) or is_declared(kind)) and not touches_world(kind) else None


def make_node(
    recording: Recording,
    name: str,
    kind: type[Node],
    given: Any,
    changed: Mapping[str, Any],
    out: Path,
) -> Node:
    description, is_users = recording.graph["nodes"][name], not is_ours(kind.__module__)
    if not (is_users or is_data(dict(changed))):
        raise InputError(f"'{name}' would now hold a function of yours, which no replay runs")
    if isinstance(given, Node):
        node = copy.copy(given)
        parameters = {key: getattr(node, key) for key in node._layout.parameters}
    else:
        node, recorded = object.__new__(kind), description["parameters"].items()
        try:
            parameters = {k: from_plain(v, is_users) for k, v in recorded if k not in changed}
        except RecordingError as error:
            raise _needs_script(recording, name, error) from None
        for key, parameter in kind._layout.parameters.items():
            if parameter.asks_realtime and key not in parameters:  # it is newer than the recording
                parameters[key] = recording.is_realtime(name)
    parameters |= _moved_paths(recording, description, parameters, out) | dict(changed)
    try:
        Node.__init__(node, **parameters)
    except TypeError as error:
        raise InputError(f"'{name}': {error}") from None
    if node.is_external():
        raise InputError(f"'{name}' would now touch the world, which no replay may do")
    return node


def why_undeclared(recording: Recording, name: str) -> str | None:
    """For a node that is not run: what would let it. None for a source or a device."""
    description = recording.graph["nodes"][name]
    module, _, title = description["class"].partition(":")
    if _is_external(recording, name):
        return None
    if name.endswith("#split"):
        return 'Its key is a function of yours, which no replay runs; key="origin" is run.'
    if is_ours(module):
        if touches_world(_import_class(description)):
            return None
        return (
            f"This {title} holds code of yours. If that touches no device, socket or file of the "
            f"rig, use a subclass of {title} that has {_DECLARATION}."
        )
    needs_script = module == "__main__" or "<" in title
    return (
        f"If it touches no device, socket or file of the rig, give the class {title} its own "
        f"{_DECLARATION}{', and replay with --script or graph=' * needs_script}."
    )


def _is_external(recording: Recording, name: str) -> bool:
    edges = recording.graph["edges"].values()
    is_fed = any(edge["target"][0] == name and not edge["feedback"] for edge in edges)
    return recording.graph["nodes"][name]["is_external"] or not is_fed


def _is_declared_by_now(description: dict[str, Any]) -> bool:
    try:
        kind = look_up(description["class"])
    except RecordingError:
        is_in_script = description["class"].startswith("__main__:")
        root = description.get("import_root")
        return not is_in_script and source_declares(description["class"], root)
    return isinstance(kind, type) and issubclass(kind, Node) and always_declares(kind)


def _import_class(description: dict[str, Any]) -> type[Node]:
    name, root = description["class"], description.get("import_root")
    if root and root not in sys.path and not is_ours(name):
        sys.path.append(root)
    was_wanted, GraphFound.is_wanted = GraphFound.is_wanted, True
    try:
        kind = look_up(name, may_import=True)
    except GraphFound:
        raise RecordingError(f"importing {name} would launch a graph") from None
    finally:
        GraphFound.is_wanted = was_wanted
    if not (isinstance(kind, type) and issubclass(kind, Node)):
        raise RecordingError(f"{name} is not a Node class")
    return kind


def _needs_script(recording: Recording, name: str, error: RecordingError) -> RecordingError:
    script = recording.graph["script"]
    script = script if str(script).endswith(".py") else "FILE.py"
    return RecordingError(
        f"cannot make '{name}' from the recording alone: {error}. Give the code that builds "
        f"the graph: --script {script}, or graph= in Python."
    )


def _moved_paths(
    recording: Recording, description: dict[str, Any], parameters: dict[str, Any], out: Path
) -> dict[str, Any]:
    """Results go into `out`, so that a replay never writes over those of the live run."""
    moved: dict[str, Any] = {}
    for key, led_to in description["paths"].items():
        if (value := parameters.get(key)) is None:
            continue
        path = Path(recording.graph["directory"], value)
        if led_to == "nothing" or key == "save" or not description["outputs"]:
            path = out if led_to == "folder" else out / path.name
        elif not path.exists():
            continue
        moved[key] = os.fspath(path) if isinstance(value, str) else path
    return moved
