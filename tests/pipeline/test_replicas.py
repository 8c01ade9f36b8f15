"""Copies of a node share its messages, and what they send leaves in order."""

import random
import time

import pytest
from graph_kit import PATIENCE, Count, Relay, run_to_end, until
from test_restarts import Fragile, Weights

from ranvier.pipeline import Graph, GraphError, Input, Node, Output, launch, live, on
from ranvier.pipeline.recording import replay


class Uneven(Node):
    gain: int = live(1)
    inp = Input[int]()
    weights = Input[object](optional=True)
    out = Output[int]()
    workers = Output[tuple]()

    def is_external(self):
        return False

    def setup(self):
        self.weight, self.seen = None, []

    @on(inp)
    def work(self, number):
        time.sleep(random.choice([0, 0, 0.005]))
        self.seen.append(number)
        for _ in range(number % 3):
            self.out.send(self.gain * number)

    @on(weights)
    def swap(self, weights):
        self.weight = int(weights[0])

    def flush(self):
        self.workers.send((self.seen, self.weight))


def test_output_is_back_in_order_and_replays(engine, tmp_path):
    graph = Graph()
    source = graph.add("source", Count(100), process="rig")
    node = graph.add("node", Uneven(), replicas=3)
    graph.connect(source.out, node.inp)
    graph.connect(graph.add("weights", Weights(), process="rig").out, node.weights)
    graph.connect(node.out, graph.add("last", Relay(), process="rig").inp)
    graph.tap(node.out), graph.tap(node.workers)
    with launch(graph, engine=engine, record=tmp_path) as run:
        run.wait(PATIENCE)
    assert list(run.tap(node.out)) == [n for n in range(100) for _ in range(n % 3)]
    assert sorted(run.tap(node.workers)) == [(list(range(n, 100, 3)), 7) for n in range(3)]
    edges = run.stats().edges
    assert edges["source.out->node.inp"].delivered == 100
    assert edges["node.out->last.inp"].delivered == 99
    outcome = replay(tmp_path)
    assert (outcome.difference, outcome.cut_short, outcome.sent["last.out"]) == (None, [], 99)
    doubled = []
    replay(
        tmp_path,
        changes={"node": {"gain": 2}},
        on_message=lambda name, _, value: name == "last.out" and doubled.append(value),
    )
    assert doubled == [2 * n for n in range(100) for _ in range(n % 3)]


@pytest.mark.parametrize("key", [lambda n: n // 10, lambda n: f"plane {n // 10}"])
def test_equal_keys_go_to_one_copy(key):
    graph = Graph()
    node = graph.add("node", Uneven(), replicas=2, key=key)
    graph.connect(graph.add("source", Count(30)).out, node.inp)
    _, sent, workers = run_to_end(graph, "inline", node.out, node.workers)
    assert sent == sorted(sent)
    shares = [[*range(10), *range(20, 30)], list(range(10, 20))]
    assert sorted(seen for seen, _ in workers) == shares


def test_each_camera_can_have_its_own_copy():
    graph = Graph()
    node = graph.add("node", Uneven(), replicas=2, key="origin")
    for total in (5, 9):
        graph.connect(graph.add(f"camera{total}", Count(total)).out, node.inp)
    workers = run_to_end(graph, "inline", node.workers)[1]
    assert sorted(seen for seen, _ in workers) == [list(range(5)), list(range(9))]


def test_set_reaches_every_copy():
    graph = Graph()
    node = graph.add("node", Uneven(), replicas=2)
    graph.connect(graph.add("source", Count(period=0.002)).out, node.inp)
    with launch(graph, engine="inline") as run:
        run.set("node", gain=0)
        tap = run.tap(node.out)
        until(lambda: tap.get(PATIENCE) == 0)
        assert [tap.get(PATIENCE) for _ in range(30)][-10:] == [0] * 10


def test_a_message_that_dies_with_a_copy_holds_up_no_other(tmp_path):
    graph = Graph()
    fragile = Fragile(flag=tmp_path / "flag")
    graph.add("node", fragile, replicas=2, restarts=1, key=lambda number: int(number == 10))
    graph.chain(Count(period=0.002), fragile)
    graph.tap(fragile.out)
    with launch(graph, engine="inline") as run:
        seen = [run.tap(fragile.out).get(PATIENCE) for _ in range(30)]
    assert seen == [n for n in range(31) if n != 10]


def test_a_source_cannot_be_replicated():
    graph = Graph()
    graph.add("source", Count(), replicas=2)
    with pytest.raises(GraphError, match="exactly one input"):
        launch(graph, engine="inline")
