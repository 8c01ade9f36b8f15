"""A stop, and a tap, lose nothing or say so."""

import threading

import numpy as np
import pytest
from graph_kit import PATIENCE, Count, Relay, balanced, run_to_end, until

from ranvier.pipeline import (
    Graph,
    Input,
    Items,
    Map,
    Node,
    NodeError,
    Queue,
    RanvierError,
    every,
    launch,
    on,
)
from ranvier.pipeline.control import draining, shutdown


@pytest.fixture
def impatient(monkeypatch):
    """Devices get no time to drain. Writers keep their patience."""
    monkeypatch.setattr(shutdown, "DRAIN_TIMEOUT", 0)
    monkeypatch.setattr(shutdown, "_DRAIN_PULSE", 0.02)


def sent(run, count):
    until(lambda: all(edge.sent == count for edge in run.stats().edges.values()))


def test_a_slow_writer_is_waited_for_and_a_device_is_not(impatient, tmp_path):
    class Writer(Node):
        """It declares nothing, like most users' writers."""

        inp = Input[int]()

        @on(inp)
        def write(self, number):
            until((tmp_path / "device is safe").exists)

        def flush(self):
            (tmp_path / "flushed").touch()

    class Device(Relay):
        def is_external(self):
            return True

        def teardown(self):
            (tmp_path / "device is safe").touch()

    graph = Graph()
    source = graph.add("source", Count(3000))
    graph.connect(source.out, graph.add("writer", Writer()).inp, Queue(3000))
    graph.connect(source.out, graph.add("device", Device(delay=0.1)).inp, Queue(3000))
    with launch(graph) as run:
        sent(run, 3000)
    edges = balanced(run).edges
    assert edges["source.out->writer.inp"].delivered == 3000
    assert (tmp_path / "flushed").exists()
    assert edges["source.out->device.inp"].reasons["stopped"]
    assert not any("flush()" in raised.text for raised in run.stats().notices)


def test_a_writer_that_is_taken_for_a_device_is_told_that_it_did_not_flush(impatient, tmp_path):
    class Uploader(Relay):
        def is_external(self):
            return True

        def flush(self):
            (tmp_path / "flushed").touch()

    graph = Graph()
    source = graph.add("source", Count(3000))
    graph.connect(source.out, graph.add("uploader", Uploader(delay=0.1)).inp, Queue(3000))
    with pytest.warns(UserWarning) as told, launch(graph) as run:
        sent(run, 3000)
    assert any("'uploader': The stop took it for a device" in str(each.message) for each in told)
    assert not (tmp_path / "flushed").exists()


def test_a_writer_that_touches_the_world_is_no_device():
    class Uploader(Relay):
        def is_external(self):
            return True

        def is_background(self):
            return True

    assert not draining.is_device(Uploader())


def test_a_stuck_writer_is_cut_short_with_an_error(impatient, monkeypatch):
    for name in "DRAIN_TIMEOUT", "_WRITER_PATIENCE":
        monkeypatch.setattr(draining, name, 0.1)
    monkeypatch.setattr(shutdown, "_ABORT_TIMEOUT", 0.1)
    is_stuck, is_over = threading.Event(), threading.Event()
    graph = Graph()
    graph.chain(Count(), Map(lambda _: is_stuck.set() or is_over.wait()))
    with (
        pytest.warns(UserWarning, match="did not return"),
        pytest.raises(NodeError, match="'map' had not finished") as error,
        launch(graph, engine="inline"),
    ):
        is_stuck.wait(PATIENCE)
    is_over.set()
    assert isinstance(error.value.__cause__, RanvierError)  # which is shown without a traceback


def test_a_timer_behind_a_stuck_node_is_no_progress(monkeypatch):
    class Ticker(Relay):
        @every(0.01)
        def tick(self):
            self.out.send(0)

    graph = Graph()
    graph.chain(Count(0), Relay(), Ticker(), Map(abs))
    run = launch(graph, engine="inline")
    run.wait(PATIENCE)
    clock = [0.0]
    monkeypatch.setattr(draining, "now", lambda: clock[0])

    def is_moving_after_a_minute(call):
        drain, stats = draining.Drain(graph._plan()), run.stats()
        for _ in range(60):
            clock[0] += 1
            stats.edges["ticker.out->map.inp"].delivered += 1
            verdict = drain.is_moving({"relay": call, "ticker": ("", 0), "map": ("", 0)}, stats)
        return verdict

    assert is_moving_after_a_minute(("relay", 0.1))
    assert not is_moving_after_a_minute(("relay", 60))

    drain, stats = draining.Drain(graph._plan()), run.stats()
    stats.edges["ticker.out->map.inp"].delivered = 5
    for seconds in range(12):  # that a node turns out to be stuck is no progress either
        clock[0] += 1
        verdict = drain.is_moving({"relay": ("relay", seconds), "map": ("", 0)}, stats)
    assert not verdict


def test_a_declared_tap_keeps_every_message(engine):
    class Burst(Count):
        def flush(self):  # faster than the launcher can read
            for number in range(3600):
                self.out.send(np.full(number % 3 * 1000 + 1, number))

    graph = Graph()
    _, values = run_to_end(graph, engine, graph.add("burst", Burst(0)).out)
    assert [value[-1] for value in values] == list(range(3600))


def test_a_tap_past_its_limit_gives_what_it_has_and_then_raises(engine):
    graph = Graph()
    source = graph.add("source", Items([np.full(100_000, n, np.uint8) for n in range(200)]))
    graph.tap(source.out, max_bytes=1_000_000)
    with launch(graph, engine=engine) as run:
        run.wait(PATIENCE)
    kept = []
    with pytest.raises(OverflowError, match="1,000,000 bytes"):
        kept.extend(value[0] for value in run.tap(source.out))
    assert kept == list(range(9))
