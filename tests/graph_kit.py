"""Small nodes and helpers that the tests of several folders share."""

import time
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, Input, Node, Output, every, launch, on

PATIENCE = 90


class Count(Node):
    """Sends 0, 1, 2, ... up to `total`, or for ever."""

    total: int | None = None
    period: float = 0.0
    cannot_wait: bool = False
    out = Output[int]()

    def is_live(self):
        return self.cannot_wait

    @every(lambda self: self.period)
    def count(self):
        number = 0
        while self.total is None or number < self.total:
            yield number
            number += 1


class Relay(Node):
    """Passes messages on: slowly, or only once the file `gate` exists."""

    delay: float = 0.0
    gate: Path | None = None
    inp = Input[Any]()
    out = Output[Any]()

    def is_external(self):
        return False

    @on(inp)
    def relay(self, message):
        if self.gate:
            until(self.gate.exists)
        time.sleep(self.delay)
        self.out.send(message)


def until(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def run_to_end(graph: Graph, engine, *outputs):
    """The run's stats, then the list of values from each output."""
    for output in outputs:
        graph.tap(output)
    with launch(graph, engine=engine) as run:
        run.wait(PATIENCE)
    return balanced(run), *[list(run.tap(output)) for output in outputs]


def balanced(run):
    stats = run.stats()
    for name, edge in stats.edges.items():
        assert edge.sent == edge.delivered + edge.dropped, (name, edge)
        # "lost" is the one reason that is worked out and not counted, after a process has died.
        assert "lost" not in edge.reasons, (name, edge)
    return stats
