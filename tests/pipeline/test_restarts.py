"""Nodes that raise or are killed come back, and the books still balance."""

import importlib
import os
import pickle
import random
import signal
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from chaos_kit import run_chaos
from graph_kit import PATIENCE, Count, Relay, until
from test_joins import Apprentice

from ranvier.pipeline import (
    Graph,
    GraphError,
    Input,
    Items,
    Map,
    Node,
    NodeError,
    Output,
    Queue,
    every,
    launch,
    live,
    notice,
    on,
)
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.model.node import context_of
from ranvier.pipeline.recording import replay
from ranvier.pipeline.runtime import snapshots, worker
from ranvier.pipeline.runtime.saved_state import SavedState

WAYS = [("inline", "raise"), ("ray", "raise"), ("ray", "kill")]


def die_once(how, flag):
    if not flag.exists():
        flag.touch()
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError("cable pulled")


class Fragile(Relay):
    how: str = "raise"
    flag: Path = Path()
    at: int = 10

    def relay(self, message):
        if message >= self.at:
            die_once(self.how, self.flag)
        self.out.send(message)


def finish(graph, engine, output, **options):
    graph.tap(output, size=100_000)
    with launch(graph, engine=engine, **options) as run:
        run.wait(PATIENCE)
    for name, edge in run.stats().edges.items():
        assert edge.sent == edge.delivered + edge.dropped, name
    return run.stats(), list(run.tap(output))


class Weights(Node):
    out = Output[np.ndarray](retain=True)

    @every(0)
    def emit(self):
        yield np.full(5000, 7)


class Summer(Fragile):
    gain: int = live(1)
    weights = Input[np.ndarray]()
    total = Output[int](retain=True)

    def is_external(self):
        return False

    def setup(self):
        self.sum, self.weight = 0, None
        self.total.send(0)

    def relay(self, message):
        is_after = context_of(self).life > 0
        if self.gain == 2 and self.sum > 40 and not is_after:
            die_once(self.how, self.flag)
        self.sum += 1
        self.total.send(self.sum)
        self.out.send((self.stamp.seq, self.sum, self.gain, self.weight, is_after))

    @on(weights)
    def swap(self, weights):
        self.weight = int(weights[0])

    def snapshot(self):
        return {"sum": self.sum}

    def restore(self, state):
        self.sum = state["sum"]


@pytest.mark.parametrize(("engine", "how"), WAYS)
def test_state_parameters_and_retained_values_come_back_and_the_run_replays(engine, how, tmp_path):
    graph = Graph()
    source = graph.add("source", Count(period=0.005), process="rig")
    weights = graph.add("weights", Weights(), process="rig")
    node = graph.add("node", Summer(how=how, flag=tmp_path / "flag"), restarts=1)
    last = graph.add("last", Relay(), process="rig")
    graph.connect(source.out, node.inp)
    graph.connect(weights.out, node.weights)
    graph.connect(node.out, last.inp)
    graph.tap(last.out, size=100_000)
    graph.tap(node.total, size=100_000)
    with launch(graph, engine=engine, record=tmp_path / "run") as run:
        run.set("node", gain=2)
        until(lambda: any(fault.recovery for fault in run.stats().nodes["node"].faults))
        handled = run.stats().nodes["last"].busy.count
        until(lambda: run.stats().nodes["last"].busy.count > handled + 20)
    seen, stats = list(run.tap(last.out)), run.stats()
    numbers = [number for number, *_ in seen]
    assert numbers == sorted(set(numbers))
    after = [rest for _, *rest, is_after in seen if is_after]
    assert after[0][0] > 10
    assert after[-1][1:] == [2, 7]
    totals = list(run.tap(node.total))
    assert (totals.count(0), totals[-1]) == (1, after[-1][0])
    edge = stats.edges["source.out->node.inp"]
    assert edge.sent == edge.delivered + edge.dropped
    assert edge.sent - len(seen) == 1 if how == "raise" else edge.sent - len(seen) <= edge.dropped
    assert (stats.nodes["node"].state, len(stats.nodes["node"].faults)) == ("ended", 1)
    outcome = replay(tmp_path / "run")
    assert (outcome.difference, outcome.cut_short) == (None, [])
    assert outcome.compared > 2 * len(seen)


def test_the_last_failure_stops_the_run(engine):
    graph = Graph()
    graph.chain(Count(), graph.add("node", Map(lambda n: 1 // (n % 5)), restarts=2), Relay())
    with pytest.raises(NodeError, match="division"), launch(graph, engine=engine) as run:
        run.wait(PATIENCE)
    stats = run.stats()
    assert (len(stats.nodes["node"].faults), stats.edges["node.out->relay.inp"].sent) == (2, 8)


def test_a_restart_tells_of_a_teardown_that_failed_too(tmp_path):
    class Unclosable(Fragile):
        def teardown(self):
            if not context_of(self).life:
                raise OSError("disk full")

    graph = Graph()
    node = graph.add("node", Unclosable(flag=tmp_path / "flag"), restarts=1)
    graph.connect(graph.add("source", Count(20)).out, node.inp)
    with pytest.warns(UserWarning, match=r"(?s)cable pulled.*teardown\(\) failed too.*disk full"):
        finish(graph, "inline", node.out)


@pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")
def test_a_node_counts_as_restarting_while_its_new_process_brings_it_back(tmp_path):
    class SlowToReturn(Fragile):
        def setup(self):
            if context_of(self).life:
                (tmp_path / "returning").touch()
                until((tmp_path / "gate").exists)

    graph = Graph()
    node = graph.add("node", SlowToReturn(how="kill", flag=tmp_path / "flag"), restarts=1)
    graph.connect(graph.add("source", Count(20)).out, node.inp)
    with launch(graph) as run:
        until((tmp_path / "returning").exists)
        state = run.stats().nodes["node"].state
        (tmp_path / "gate").touch()
    assert state == "restarting"


def test_a_process_that_dies_in_teardown_after_its_node_was_seen_to_end_is_told_of(tmp_path):
    class Closing(Relay):
        def teardown(self):
            notice("Closing.")  # with which the launcher hears that it has ended
            until((tmp_path / "gate").exists)
            os.kill(os.getpid(), signal.SIGKILL)

    graph = Graph()
    graph.chain(Count(3), Closing())
    with pytest.warns(UserWarning) as told, launch(graph) as run:
        until(lambda: told.list)
        (tmp_path / "gate").touch()
        run.wait(PATIENCE)
    assert "'closing': It had ended, but its process died" in str(told[-1].message)


class Resumable(Node):
    how: str
    flag: Path
    out = Output[int]()

    def setup(self):
        self.next = 0

    @every(0.02)
    def emit(self):
        if self.next == 70:
            die_once(self.how, self.flag)
        self.out.send(self.next)
        self.next += 1
        if self.next == 75:
            self.finish()

    def snapshot(self):
        return self.next

    def restore(self, state):
        self.next = state


class Actuator(Relay):
    def is_external(self):
        return True


@pytest.mark.parametrize(("engine", "how"), [WAYS[0], WAYS[2]])
def test_no_stimulus_fires_twice_when_a_source_goes_back_to_its_snapshot(engine, how, tmp_path):
    graph = Graph()
    source = graph.add("source", Resumable(how, tmp_path / "flag"), process="loop", restarts=1)
    trigger = graph.add("trigger", Relay(), process="loop", restarts=1)
    graph.chain(source, trigger, laser := Actuator())
    stats, fired = finish(graph, engine, laser.out)
    assert fired == list(range(75))
    assert 0 < sum(edge.reasons["repeated"] for edge in stats.edges.values()) < 70


@pytest.mark.parametrize(("engine", "how"), [WAYS[0], WAYS[2]])
def test_nobody_waits_for_ever_for_a_restarted_learners_answer(engine, how, tmp_path):
    graph = Graph()
    source = graph.add("source", Count(60), process="loop")
    node = graph.add("node", Apprentice(), process="loop")
    learner = graph.add("learner", Fragile(how=how, flag=tmp_path / "flag", at=55), restarts=1)
    graph.connect(source.out, node.frames)
    graph.connect(node.questions, learner.inp)
    graph.feedback(learner.out, node.answers, Queue())
    stats, served = finish(graph, engine, node.out)
    assert (len(served), served[-1], len(stats.nodes["learner"].faults)) == (61, 50, 1)


def test_an_edge_that_breaks_between_two_living_processes_restarts_one(monkeypatch):
    monkeypatch.setattr("ranvier.pipeline.control.restarts._BROKEN_EDGE_PATIENCE", 0.2)

    class Cutter(Relay):
        def relay(self, message):
            if message == 20:
                context_of(self).outputs.outlets["out"][0]._wire._socket.shutdown(socket.SHUT_RDWR)
            self.out.send(message)

    graph = Graph()
    source = graph.add("source", Count(60, period=0.005), process="rig")
    graph.chain(
        source,
        graph.add("cutter", Cutter(), process="rig"),
        last := graph.add("last", Relay(), restarts=1),
    )
    stats, seen = finish(graph, "ray", last.out)
    assert (seen[-30:], len(stats.nodes["last"].faults)) == (list(range(30, 60)), 1)


def test_a_node_that_is_down_costs_the_live_path_no_frame(tmp_path):
    class SlowToReturn(Fragile):
        def setup(self):
            time.sleep(0.5 * self.flag.exists())

    graph = Graph()
    camera = graph.add("camera", Count(400, period=0.01, cannot_wait=True), process="rig")
    cells = graph.add("cells", Relay(), process="rig")
    learner = graph.add("learner", SlowToReturn(how="kill", flag=tmp_path / "f"), restarts=1)
    graph.connect(camera.out, cells.inp, Queue(40))
    graph.connect(cells.out, learner.inp)
    stats, seen = finish(graph, "ray", cells.out)
    assert seen == list(range(400))
    assert stats.edges["cells.out->learner.inp"].reasons["overrun"] > 30


def test_snapshots_wait_for_a_lull_and_take_little_time(monkeypatch):
    monkeypatch.setattr(snapshots, "PERIOD", 0.01)
    events = []

    class Costly(Relay):
        def snapshot(self):
            events.append("snapshot")
            time.sleep(0.004)

    graph = Graph()
    first = graph.add("first", Costly(), restarts=1)
    graph.chain(Count(100, period=0.005), first, last := Map(events.append))
    began = time.perf_counter()
    finish(graph, "inline", last.out)
    assert 1 <= events.count("snapshot") <= 1 + (time.perf_counter() - began) / 0.2


def test_a_snapshot_carries_only_what_has_changed():
    ring, other = np.zeros((40, 100_000), np.float32), np.arange(6).reshape(2, 3).T
    first = SavedState.of(pack({"cells": [], "ring": ring}), None)
    ring[7] = 1
    state = {"cells": [other, other + 1, np.zeros(0), np.float32(2)], "ring": ring}
    difference = SavedState.of(pack(state), first).minus(first)
    assert sum(len(p) for parts in difference.pieces.values() for p in parts) < ring.nbytes / 15
    np.testing.assert_equal(difference.plus(first).as_parcel().unpack(), state)


def test_the_launcher_keeps_a_snapshot_without_unpickling_it():
    importlib.import_module("ranvier.pipeline.engines.ray.actor")  # which says how they travel
    shipped = pickle.dumps(SavedState.of(pack([np.arange(3), np.ones(5000)]), None))
    kept = pickle.loads(shipped)
    assert kept.outline.value is None
    restored = pickle.loads(pickle.dumps(kept)).as_parcel().unpack()
    np.testing.assert_equal(restored, [np.arange(3), np.ones(5000)])


def test_a_hung_handler_is_reported_while_the_run_goes_and_its_neighbour_goes_safe(
    monkeypatch, recwarn, tmp_path
):
    monkeypatch.setattr(worker, "HUNG_AFTER", 0.1)
    monkeypatch.setattr("ranvier.pipeline.control.shutdown._ABORT_TIMEOUT", 0.1)
    is_safe = threading.Event()

    class Laser(Actuator):
        def teardown(self):
            is_safe.set()

    graph = Graph()
    graph.chain(Count(), Relay(gate=tmp_path / "gate"), Laser())
    run = launch(graph, engine="inline")
    until(lambda: recwarn.list)
    run.stop(timeout=0)
    hangs, hung = (str(raised.message) for raised in recwarn.list[:2])
    assert hangs.startswith("'relay': It may hang: relay() has run")
    assert hung.startswith("'relay': A handler did not return: relay() had run")
    assert is_safe.is_set()
    (tmp_path / "gate").touch()


def test_random_kills_under_load(tmp_path):
    outcome = run_chaos(tmp_path, kills=6, pick=random.Random(1))
    assert outcome.faults == []
    assert len(outcome.recoveries) >= 6


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"restarts": -1}, "restarts must be a whole number"),
        ({"restarts": 1}, "an iterator cannot go back"),
        ({"gpus": 1.5}, "gpus must be"),
        ({"host": ""}, "host must be"),
        ({"key": abs}, "needs replicas"),
        ({"replicas": 2, "process": "p"}, "its own process"),
    ],
)
def test_bad_placements_are_refused(options, words):
    with pytest.raises(GraphError, match=words):
        Graph().add("node", Items(iter([1])), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"host": "nowhere"}, "not in the Ray cluster"), ({"gpus": 64}, r"64 GPU\(s\), but .* has")],
)
def test_a_request_that_cannot_be_met_fails_with_the_reason(options, words):
    graph = Graph()
    graph.add("node", Items([1]), **options)
    with pytest.raises(GraphError, match=words):
        launch(graph)


def test_a_message_that_arrives_during_a_long_snapshot_is_handled(tmp_path):
    snapshotting = tmp_path / "snapshotting"

    class Asker(Node):
        out = Output[int]()

        @every(0)
        def ask(self):
            yield 1
            until(snapshotting.exists)
            yield 2

    class Slow(Node):
        inp = Input[int]()
        out = Output[int](retain=True)

        @on(inp)
        def answer(self, value):
            self.out.send(value)

        def snapshot(self):
            if not snapshotting.exists():
                snapshotting.touch()
                time.sleep(0.5)

    graph = Graph()
    asker, slow = graph.add("asker", Asker()), graph.add("slow", Slow(), restarts=1)
    graph.connect(asker.out, slow.inp)
    with launch(graph) as run:
        run.wait(PATIENCE)
    assert run.stats().edges["asker.out->slow.inp"].delivered == 2
