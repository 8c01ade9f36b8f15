"""Nodes for an iterable and for a plain function."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .handlers import every, on
from .node import Node
from .ports import Input, Output


class Items(Node):
    """Sends each item of an iterable, as fast as the graph takes them.

    A running generator cannot move to another process, so it is read in the launching one.
    """

    iterable: Iterable[Any]
    out = Output[Any]()
    _sent = 0

    @every(0)
    def emit(self) -> Iterator[Any]:
        for item in itertools.islice(self.iterable, self._sent, None):
            self._sent += 1
            yield item

    def snapshot(self) -> int:
        return self._sent

    def restore(self, state: int) -> None:
        self._sent = state


class Map(Node):
    """Sends `function(message)` for each message. A result of None marks silence instead."""

    function: Callable[[Any], Any]
    inp = Input[Any]()
    out = Output[Any]()

    @on(inp)
    def apply(self, message: Any) -> None:
        result = self.function(message)
        if result is None:
            self.out.mark()
        else:
            self.out.send(result)
