"""Reading a graph file, and finding all of its mistakes in one go."""

import contextlib
import dataclasses
import inspect
import os
import tomllib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, GraphError, InputError, Latest, Queue, RanvierError
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.model.named_ports import NamedPorts
from ranvier.pipeline.model.node import Component, layout_of
from ranvier.pipeline.model.parameter_text import OUT, convert, parse_value, split_setting
from ranvier.pipeline.model.parameters import Parameter
from ranvier.pipeline.model.private_edges import is_private
from ranvier.pipeline.model.replicas import copies_of
from ranvier.sinks import Actuator
from ranvier.sinks.actuators.micromanager import MicroManagerDevice
from ranvier.sources import MicroManagerCamera

from .catalogue import find_class

VERSION = 1
TOP_KEYS = "version", "nodes", "edges"
PLACEMENT = list(inspect.signature(Graph.add).parameters)[3:]
EDGE_KEYS = "from", "to", "policy", "size", "max_age", "feedback", "initial"


def read_graph(
    path: str | os.PathLike[str],
    settings: Sequence[str] = (),
    *,
    out: str | os.PathLike[str] = ".",
    dry_run: bool = False,
) -> Graph:
    """Build the graph that a TOML file describes, without opening any device.

    `settings` are changes such as "trigger.threshold=4". `out` is what "{out}" means in a path,
    and where actuators log. Raises GraphError with a line for each mistake. Like a script, a file
    runs the Python modules that it names.
    """
    return _Reader(Path(path), Path(out).absolute(), dry_run).read(settings)


@dataclasses.dataclass
class _Reader:
    """One reading of a file: the graph so far, and the mistakes that were found on the way."""

    path: Path
    out: Path
    dry_run: bool
    graph: Graph = dataclasses.field(default_factory=Graph)
    nodes: dict[str, Component | None] = dataclasses.field(default_factory=dict)
    classes: dict[str, type[Component]] = dataclasses.field(default_factory=dict)
    faults: list[str] = dataclasses.field(default_factory=list)

    def read(self, settings: Sequence[str]) -> Graph:
        content = self._load()
        self._check_keys("top level", content, TOP_KEYS)
        tables, edges = content.get("nodes", {}), content.get("edges", [])
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise GraphError(f"{self.path}: write each node as a table, as in [nodes.camera]")
        if not isinstance(edges, list) or not all(isinstance(edge, dict) for edge in edges):
            raise GraphError(f"{self.path}: write each edge as a table under [[edges]]")
        changes: dict[str, dict[str, str]] = {}
        for setting in settings:
            with self._about(f"--set {setting}"):
                name, key, text = split_setting(setting)
                changes.setdefault(name, {})[key] = text
        for name, table in tables.items():
            self.nodes[name] = None
            with self._about(f"node '{name}'"):
                self._add_node(name, table, changes.pop(name, {}))
        self._change_inner_nodes(changes)
        for number, edge in enumerate(edges, 1):
            with self._about(f"edge {number}"):
                self._add_edge(f"edge {number}", edge)
        if not self.faults:
            with self._about("graph"):
                _check_cores(self.graph)
        if self.faults:
            raise GraphError("\n".join(f"{self.path}: {fault}" for fault in self.faults))
        return self.graph

    def _load(self) -> dict[str, Any]:
        try:
            content = tomllib.loads(self.path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InputError(f"{self.path} is not UTF-8 text; save it as that") from None
        except tomllib.TOMLDecodeError as error:
            is_escape = "\\" in str(error) or "hex value" in str(error)
            hint = "; put a Windows path in 'single quotes'" if is_escape else ""
            raise InputError(f"{self.path} is not TOML: {error}{hint}") from None
        if "version" not in content:
            raise GraphError(f"{self.path} must begin with the line: version = {VERSION}")
        if content["version"] != VERSION:
            raise GraphError(
                f"{self.path} has version = {content['version']!r}; only {VERSION} is known, "
                "without quotes. A higher one needs a later Ranvier"
            )
        return content

    @contextlib.contextmanager
    def _about(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (RanvierError, TypeError, ValueError) as error:
            lines = str(error).split("\n") if isinstance(error, GraphError) else [error]
            self.faults += [f"{subject}: {line}" for line in lines]

    def _check_keys(self, subject: str, table: Collection[str], known: Collection[str]) -> None:
        for key in table:
            if key not in known:
                self.faults.append(f"{subject}: there is no key '{key}'. {suggest(key, known)}")

    def _add_node(self, name: str, table: dict[str, Any], changes: dict[str, str]) -> None:
        if not isinstance(table.get("type"), str):
            raise GraphError('it needs a type, as in type = "Movie"')
        kind = self.classes[name] = find_class(table.pop("type"), self.path.parent.absolute())
        if issubclass(kind, Actuator):
            table.setdefault("log", _log_of(name))
        if (values := self._values(name, kind, table, changes, PLACEMENT)) is not None:
            fields = layout_of(kind).parameters
            placement = {key: values.pop(key) for key in values.keys() - fields.keys()}
            self.nodes[name] = self.graph.add(name, kind(**values), **placement)

    def _change_inner_nodes(self, changes: dict[str, dict[str, str]]) -> None:
        """Settings, logs and a dry run also reach the nodes that subgraphs have made."""
        inner = {name: p.node for name, p in self.graph.placed.items() if name not in self.nodes}
        for name, node in inner.items():
            table = {"log": _log_of(name)} if isinstance(node, Actuator) and not node.log else {}
            with self._about(f"node '{name}'"):
                if values := self._values(name, type(node), table, changes.pop(name, {}), []):
                    self.graph.amend(name, values)
        unbuilt = tuple(f"{name}-" for name, node in self.nodes.items() if node is None)
        for name in changes:
            if not name.startswith(unbuilt):
                hint = suggest(name, [*self.nodes, *inner])
                self.faults.append(f"--set: there is no node '{name}'. {hint}")

    def _values(
        self,
        name: str,
        kind: type[Component],
        table: dict[str, Any],
        changes: dict[str, str],
        options: list[str],
    ) -> dict[str, Any] | None:
        """What the file and the settings give a node, or None if they hold a mistake."""
        fields = dict.fromkeys(options, Parameter()) | layout_of(kind).parameters
        here, faults_before = self.path.parent.absolute(), len(self.faults)
        self._check_keys(f"node '{name}'", table, fields)
        self._check_keys(f"--set for node '{name}'", changes, fields)
        values = {}
        for key in [key for key in table | changes if key in fields]:
            with self._about(f"node '{name}', key '{key}'"):
                wanted = fields[key].annotation
                if key in changes:
                    values[key] = parse_value(changes[key], wanted, Path.cwd(), self.out)
                else:
                    values[key] = convert(table[key], wanted, here, self.out)
                fields[key].check("it", values[key])
        if self.dry_run and issubclass(kind, Actuator):
            values["dry_run"] = True
        return values if len(self.faults) == faults_before else None

    def _add_edge(self, subject: str, edge: dict[str, Any]) -> None:
        self._check_keys(subject, edge, EDGE_KEYS)
        ends = []
        for key, side in (("from", "output"), ("to", "input")):
            with self._about(f"{subject}, key '{key}'"):
                ends.append(self._port(edge.get(key), side))
        is_feedback = edge.get("feedback", False)
        if not isinstance(is_feedback, bool):
            raise GraphError(f"feedback is true or false, not {is_feedback!r}")
        if "initial" in edge and not is_feedback:
            raise GraphError("only an edge with feedback = true has an initial value")
        options: dict[str, Any] = {"initial": edge["initial"]} if "initial" in edge else {}
        if edge.keys() & {"policy", "size", "max_age"}:  # or else a subgraph's input may have one
            options["policy"] = _policy(edge, "latest" if is_feedback else "queue")
        if len(ends) == 2 and None not in ends:
            connect = self.graph.feedback if is_feedback else self.graph.connect
            connect(ends[0], ends[1], **options)

    def _port(self, text: object, side: str) -> Any:
        """None if the node has a mistake of its own."""
        if not isinstance(text, str) or "." not in text:
            raise GraphError(f'it takes "node.{side}"' + (f", not {text!r}" if text else ""))
        name, port = text.split(".", 1)
        if name not in self.nodes:
            raise GraphError(f"there is no node '{name}'. {suggest(name, self.nodes)}")
        node = self.nodes[name]
        kind = self.classes.get(name)
        if kind and (node or not issubclass(kind, NamedPorts)):
            ports = [p for p in getattr(layout_of(node or kind), f"{side}s") if not is_private(p)]
            if port not in ports:
                raise GraphError(f"node '{name}' has no {side} '{port}'. {suggest(port, ports)}")
        return None if node is None else getattr(node, port)


def _log_of(actuator: str) -> str:
    return f"{OUT}/{actuator}.commands.csv"


def _check_cores(graph: Graph) -> None:
    """A Micro-Manager configuration is loaded by one process, which holds all of its devices."""
    nodes = graph.describe().nodes  # which also checks the graph as a whole
    devices = [
        (copy, nodes[copy].process, placed.node.config)
        for name, placed in graph.placed.items()
        if isinstance(placed.node, MicroManagerCamera | MicroManagerDevice)
        for copy in copies_of(name, nodes)
    ]
    loaded: dict[str, tuple[str, str]] = {}
    for name, process, config in devices:
        if config is None:
            continue
        first, its_process = loaded.setdefault(str(config), (name, process))
        if its_process != process:
            raise GraphError(f"'{first}' and '{name}' load one config, so give them one process")
    for name, process, _ in devices:
        if all(process != other for _, other in loaded.values()):
            raise GraphError(f"node '{name}' needs a config, or the same process as the camera")


def _policy(edge: dict[str, Any], default: str) -> Queue | Latest:
    name = str(edge.get("policy", default)).lower()
    options = {key: edge[key] for key in ("size", "max_age") if key in edge}
    if name not in ("queue", "latest"):
        raise GraphError(f"there is no policy '{name}'. {suggest(name, ['queue', 'latest'])}")
    if "max_age" in options and name != "latest":
        raise GraphError('max_age needs policy = "latest"')
    if not isinstance(options.get("max_age", 1), int | float):
        raise GraphError(f"max_age takes seconds, not {options['max_age']!r}")
    return Latest(**options) if name == "latest" else Queue(**options)
