"""Finding the outputs that belong on one panel."""

from ranvier.pipeline import GraphDescription


def node_of(output: str) -> str:
    return output.rpartition(".")[0]


def after(graph: GraphDescription, output: str, payload: type) -> list[str]:
    """The outputs of this type, of the output's own node and of those that it leads to."""
    return graph.outputs(payload, graph.downstream([node_of(output)]))


def before(graph: GraphDescription, output: str, payload: type) -> list[str]:
    """The outputs of this type, of the output's own node and of those that lead to it."""
    node = node_of(output)
    return [o for o in graph.outputs(payload) if node in graph.downstream([node_of(o)])]


def unrefined(graph: GraphDescription, payload: type) -> list[str]:
    """The outputs of this type that lead to no other node which sends it."""
    outputs = graph.outputs(payload)
    return [o for o in outputs if {*map(node_of, after(graph, o, payload))} == {node_of(o)}]
