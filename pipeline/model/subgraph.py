"""Groups of nodes. A graph takes in their nodes as they are added, so no engine knows of them."""

import dataclasses
from typing import Any

from ..base.errors import GraphError, RanvierError
from .graph import Graph
from .layout import RESERVED
from .node import Component
from .plan import Endpoint


class Subgraph(Component):
    """A reusable group of nodes, which is declared, added and connected like one node.

    Annotated fields are its parameters, and `Input` and `Output` attributes its ports. In the
    subgraph "left", the node that `build` calls "filter" runs as "left-filter".
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        fields = cls._layout.parameters.items()
        for_nodes = [key for key, p in fields if p.is_live or p.is_shared or p.asks_realtime]
        for key in [*for_nodes, *cls._layout.handlers, *RESERVED.intersection(vars(cls))]:
            raise GraphError(f"{cls.__name__} is a subgraph and does not run; give {key} to a node")
        if kind := cls._layout.kind_of("build"):
            raise GraphError(f"the {kind} {cls.__name__}.build clashes with a method; rename it")

    def build(self, graph: Graph) -> None:
        """Add nodes and edges to an empty graph, and `expose` each of the subgraph's ports."""
        raise GraphError(f"{type(self).__name__} must define build(self, graph)")

    def _add_to(self, graph: Graph, name: str) -> None:
        inner = Graph()
        inner._builder = self
        try:
            self.build(inner)
            for key in [*self._layout.inputs, *self._layout.outputs]:
                if getattr(self, key) not in inner._exposed:
                    raise GraphError(f"build() must call graph.expose(self.{key}, ...)")
        except RanvierError as error:
            raise GraphError(f"inside '{name}': {error}") from error
        _merge(graph, inner, f"{name}-")
        graph._subgraphs[name] = self


def _merge(graph: Graph, inner: Graph, prefix: str) -> None:
    """Move all of `inner` into `graph` or, if a name or a process clashes, none of it."""

    def renamed(end: Endpoint) -> Endpoint:
        return Endpoint(prefix + end.node, end.port)

    for name, component in inner._components().items():
        graph._check_is_new(prefix + name, component)
    nodes = {}
    for name, placed in inner._nodes.items():
        process = f"<{prefix}{name}>" if placed.process == f"<{name}>" else prefix + placed.process
        nodes[prefix + name] = moved = dataclasses.replace(placed, process=process)
        graph._check_process(prefix + name, moved)
    graph._nodes |= nodes
    graph._subgraphs |= {prefix + name: each for name, each in inner._subgraphs.items()}
    graph._replicated |= {prefix + name: how for name, how in inner._replicated.items()}
    graph._taps |= {renamed(end): how for end, how in inner._taps.items()}
    graph._edges += [
        dataclasses.replace(edge, source=renamed(edge.source), target=renamed(edge.target))
        for edge in inner._edges
    ]
    graph._exposed |= inner._exposed
    graph._connected |= set(map(renamed, inner._connected))
