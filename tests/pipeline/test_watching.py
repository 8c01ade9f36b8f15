"""Sampling taps, and the drawing of a graph."""

import itertools
import random
import threading
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
from graph_kit import PATIENCE, Count, Relay

from ranvier.pipeline import Graph, Latest, Map, Stamp, Tap, launch
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.model.description import describe
from ranvier.pipeline.model.drawing import lay_out
from ranvier.pipeline.model.plan import Edge, Endpoint, Plan
from ranvier.pipeline.runtime import sampler
from ranvier.pipeline.runtime.tap import TapOutlet


def sample(monkeypatch, values, size=1, is_retained=False):
    """What a tap gets of 32 messages a second, with the time at which it does."""
    tap, clock, got = Tap(1000), [0], []
    monkeypatch.setattr(sampler, "now", lambda: clock[0] / 1024)
    edge = Edge(Endpoint("a", "out"), Endpoint("", "tap"), Latest(size), interval=0.075)
    outlet, values = sampler.Sampler(TapOutlet(edge, tap), is_retained), iter(values)
    for clock[0] in range(2048):
        if clock[0] % 32 == 0 and (value := next(values, None)) is not None:
            outlet.send(Stamp("a", clock[0] // 32, 0), pack(value))
        if outlet.due <= sampler.now():
            outlet.pass_on()
        got += [(clock[0], tap.get(0), tap.stamp.seq) for _ in range(len(tap._unread))]
    return got


def test_a_sampler_passes_messages_on_between_frames_and_owns_them(monkeypatch):
    def reused():
        array = np.zeros(4)
        for array[:] in range(30):
            yield array

    got = sample(monkeypatch, reused())
    assert [seq for _, _, seq in got] == [*range(1, 30, 3)]
    assert all(value[0] == seq for _, value, seq in got)
    assert all(time % 32 == 16 for time, _, _ in got[1:])


def test_a_sampler_loses_no_small_message_nor_the_last_retained_one(monkeypatch):
    assert [value for _, value, _ in sample(monkeypatch, range(30), size=8)] == [*range(30)]
    assert sample(monkeypatch, range(30), is_retained=True)[-1][1] == 29


def test_a_sampler_takes_large_frames_less_often(monkeypatch):
    assert len(sample(monkeypatch, [np.zeros(10**7, np.uint8)] * 64)) == 4


def test_a_sampler_is_added_without_waiting_for_a_handler():
    began, may_return = threading.Event(), threading.Event()
    graph = Graph()
    graph.chain(Count(total=1), Map(lambda n: (began.set(), may_return.wait(PATIENCE))))
    with launch(graph, engine="inline") as run:
        began.wait(PATIENCE)
        run.sample("map.out", 0.1)
        assert run.stats().nodes["map"].busy.count == 0
        may_return.set()


def test_a_notebook_draws_an_unfinished_graph_and_text_stays_text():
    graph = Graph()
    assert graph._repr_svg_() is None
    first, second = graph.add("first", Relay(), process="<b>&"), graph.add("second", Relay())
    graph.add("loose", Relay(), process="a <b>")
    graph.connect(first.out, second.inp, Latest(2, max_age=0.5))
    graph.connect(second.out, first.inp)
    texts = set(fromstring(graph._repr_svg_()).itertext())
    assert {"first", "Relay", "out → inp", "latest 2, 0.5 s", "process a <b>"} <= texts


@pytest.mark.parametrize("seed", range(10))
def test_nothing_overlaps_and_each_edge_joins_its_nodes(seed):
    chance, graph = random.Random(seed), Graph()
    nodes = [graph.add(f"n{number}", Relay()) for number in range(7)]
    for (i, sender), (j, receiver) in itertools.product(enumerate(nodes), repeat=2):
        if chance.random() < 0.06 * (seed + 1):
            is_forward = i < j and seed < 9
            (graph.connect if is_forward else graph.feedback)(sender.out, receiver.inp)
    width, height, boxes, routes = lay_out(describe(Plan(graph._in_order(), graph._edges)))
    everything = {*boxes.values(), *(route.label for route in routes)}
    for a, b in itertools.combinations(everything, 2):
        assert 2 * abs(a.x - b.x) > a.width + b.width or 2 * abs(a.y - b.y) > a.height + b.height
    assert all(0 < box.x < width and 0 < box.y < height for box in everything)
    for edge, _, curve in routes:
        for (x, y), end in (curve[0], edge.source), (curve[-1], edge.target):
            box = boxes[end.node]
            assert abs(x - box.x) == pytest.approx(box.width / 2)
            assert abs(y - box.y) < box.height / 2
