"""How a replay gets hold of a script's graph without launching it."""

from .graph import Graph


class GraphFound(BaseException):
    """Raised by `launch` in place of launching, while a replay looks for a script's graph."""

    is_wanted = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
