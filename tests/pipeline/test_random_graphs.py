"""Order and accounting hold over seeded random graphs, policies and placements."""

import random
import time
from collections import Counter

import numpy as np
import pytest
from graph_kit import run_to_end

from ranvier.pipeline import Graph, Input, Latest, Node, Output, Queue, every, on


class Station(Node):
    """Numbers what it sends, and keeps the numbers that it gets from each sender."""

    seed: int
    inp = Input[np.ndarray](optional=True)
    back = Input[np.ndarray](optional=True)
    out = Output[np.ndarray]()
    log = Output[dict]()

    def is_external(self):
        return False

    def setup(self):
        self.random = random.Random(self.seed)
        self.sent = 0
        self.heard = {}

    def emit(self):
        self.out.send(np.full(self.random.choice([1, 100, 3000, 40_000]), self.sent))
        self.sent += 1

    def note(self, port, message):
        assert (message == message[0]).all()
        self.heard.setdefault((self.stamp.sender, port), []).append(int(message[0]))

    @on(inp)
    def forward(self, message):
        self.note("inp", message)
        if self.random.random() < 0.03:
            time.sleep(0.01)
        for _ in range(self.random.choice([0, 0, 1, 1, 3])):
            self.emit()

    @on(back)
    def feedback(self, message):
        self.note("back", message)

    def flush(self):
        self.log.send({"sent": self.sent, "heard": self.heard})


class Origin(Station):
    cannot_wait: bool

    def is_live(self):
        return self.cannot_wait

    @every(0)
    def tick(self):
        self.emit()
        if self.sent == 40:
            self.finish()


def random_graph(seed):
    pick = random.Random(seed)
    graph, nodes, lossless = Graph(), {}, set()
    origins = pick.randint(1, 2)
    for number in range(pick.randint(3, 7)):
        name, earlier = f"n{number}", list(nodes)
        node = Origin(seed + number, pick.random() < 0.3) if number < origins else Station(seed)
        nodes[name] = graph.add(name, node, process=pick.choice("abc"))
        for sender in pick.sample(earlier, min(number, pick.randint(1, 2)) * (number >= origins)):
            size = pick.choice([1, 2, 8])
            policy = pick.choice([Queue(size), Queue(size), Latest(size), Latest(size, 0.005)])
            graph.connect(nodes[sender].out, node.inp, policy)
            if isinstance(policy, Queue) and not nodes[sender].is_live():
                lossless.add(f"{sender}.out->{name}.inp")
        if earlier and pick.random() < 0.4:
            graph.feedback(node.out, nodes[pick.choice(earlier)].back)
    return graph, nodes, lossless


CASES = [("inline", seed) for seed in range(40)] + [("ray", seed) for seed in range(6)]


@pytest.mark.parametrize(("engine", "seed"), CASES)
def test_order_and_accounting(engine, seed):
    graph, nodes, lossless = random_graph(seed)
    stats, *logs = run_to_end(graph, engine, *[node.log for node in nodes.values()])
    logs = {name: log for name, [log] in zip(nodes, logs, strict=True)}
    for name, edge in stats.edges.items():
        sender, _, receiver, port = name.replace("->", ".").split(".")
        heard = logs[receiver]["heard"].get((sender, port), [])
        assert heard == sorted(set(heard)), name
        assert (edge.sent, edge.delivered) == (logs[sender]["sent"], len(heard)), name
        if name in lossless:
            assert edge.reasons == Counter(), name


def test_the_inline_engine_runs_handlers_in_one_order():
    def order(seed):
        calls = []

        class Noted(Station):
            def note(self, port, message):
                calls.append((self.seed, self.stamp.sender, int(message[0])))

        graph = Graph()
        merged = graph.add("merged", Noted(9))
        for number in range(3):
            origin = graph.add(f"origin{number}", Origin(seed, False))
            middle = graph.add(f"middle{number}", Noted(number))
            graph.connect(origin.out, middle.inp, Queue(number + 1))
            graph.connect(middle.out, merged.inp, Latest(2))
        run_to_end(graph, "inline")
        return calls

    assert order(1) == order(1) != []
