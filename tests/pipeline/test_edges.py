"""Order, policies, feedback and stamps, on both engines."""

import threading
import time
from types import SimpleNamespace
from typing import Any

import pytest
from graph_kit import PATIENCE, Count, Relay, balanced, run_to_end, until

from ranvier.pipeline import (
    Graph,
    Input,
    Items,
    Latest,
    Map,
    Node,
    NodeError,
    Output,
    Queue,
    every,
    launch,
    on,
)
from ranvier.pipeline.runtime.caller import LONG_HANDLER
from ranvier.pipeline.runtime.link_service import LinkService
from ranvier.pipeline.runtime.runner import Runner


def test_a_queue_loses_nothing_from_the_first_message_on(engine):
    graph = Graph()
    graph.chain(Items(range(500)), Map(lambda n: n * n), last := Relay())
    stats, seen = run_to_end(graph, engine, last.out)
    assert seen == [n * n for n in range(500)]
    edge = stats.edges["items.out->map.inp"]
    assert (edge.sent, edge.delivered, edge.dropped) == (500, 500, 0)
    assert stats.nodes["map"].busy.count == stats.nodes["map"].latency.count == 500
    assert {node.state for node in stats.nodes.values()} == {"ended"}


def test_items_reads_a_generator(engine):
    graph = Graph()
    graph.chain(Items(n for n in range(50)), last := Relay())
    assert run_to_end(graph, engine, last.out)[1] == list(range(50))


def test_a_graph_can_be_launched_twice():
    graph = Graph()
    graph.chain(Count(5), last := Relay())
    assert [run_to_end(graph, "inline", last.out)[1] for _ in "12"] == [[0, 1, 2, 3, 4]] * 2


def test_a_full_queue_holds_the_sender_back(tmp_path):
    graph = Graph()
    source, slow = graph.add("a", Count(100)), graph.add("b", Relay(gate=tmp_path / "go"))
    graph.connect(source.out, slow.inp, Queue(3))
    with launch(graph) as run:
        until(lambda: run.stats().edges["a.out->b.inp"].sent == 4)  # one in hand, three waiting
        time.sleep(0.2)
        assert run.stats().edges["a.out->b.inp"].sent == 4
        (tmp_path / "go").touch()
        run.wait(PATIENCE)
    assert balanced(run).edges["a.out->b.inp"].delivered == 100


class Burst(Node):
    size: int
    out = Output[int]()

    @every(0)
    def burst(self):
        for number in range(self.size):
            self.out.send(number)
        self.finish()


def test_a_burst_through_two_processes_and_back_cannot_hang(engine):
    graph = Graph()
    a, b = graph.add("a", Burst(300), process="p"), graph.add("b", Relay())
    c = graph.add("c", Relay(), process="p")
    graph.connect(a.out, b.inp, Queue(1))
    graph.connect(b.out, c.inp, Queue(1))
    assert run_to_end(graph, engine, c.out)[1] == list(range(300))


def test_latest_keeps_the_newest(engine):
    graph = Graph()
    a, b = graph.add("a", Burst(1000)), graph.add("b", Relay(delay=0.02))
    graph.connect(a.out, b.inp, Latest(2))
    stats, seen = run_to_end(graph, engine, b.out)
    assert seen[-2:] == [998, 999]
    assert seen == sorted(seen)
    assert stats.edges["a.out->b.inp"].reasons == {"replaced": 1000 - len(seen)}


def test_stale_input_does_not_pile_up_or_slow_the_others(tmp_path):
    graph = Graph()
    source, quick = graph.add("source", Count(3000)), graph.add("quick", Relay())
    stuck = graph.add("stuck", Relay(gate=tmp_path / "go"))
    graph.connect(source.out, stuck.inp, Latest())
    graph.connect(source.out, quick.inp)
    graph.tap(stuck.out)
    with launch(graph) as run:
        until(lambda: run.stats().nodes["quick"].state == "ended")
        until(lambda: run.stats().edges["source.out->stuck.inp"].waiting == 1)
        (tmp_path / "go").touch()
        run.wait(PATIENCE)
    assert list(run.tap(stuck.out))[1:] == [2999]
    assert balanced(run).edges["source.out->quick.inp"].delivered == 3000


def test_max_age_drops_what_is_too_old(engine):
    class Aged(Node):
        out = Output[int]()

        @every(0)
        def emit(self):
            for age in (0, 5000, 0, 5000):
                self.out.send(age, stamp=self.new_stamp(time.perf_counter() - age))
            self.finish()

    graph = Graph()
    a, b = graph.add("a", Aged()), graph.add("b", Relay())
    graph.connect(a.out, b.inp, Latest(8, max_age=1000))
    stats, seen = run_to_end(graph, engine, b.out)
    assert seen == [0, 0]
    assert stats.edges["a.out->b.inp"].reasons == {"stale": 2}


def test_a_live_source_overruns_on_the_full_edge_alone(engine):
    class LiveBurst(Burst):
        def is_live(self):
            return True

    graph = Graph()
    camera = graph.add("camera", LiveBurst(200))
    slow, roomy = graph.add("slow", Relay(delay=0.05)), graph.add("roomy", Relay())
    graph.connect(camera.out, slow.inp, Queue(2))
    graph.connect(camera.out, roomy.inp, Queue(200))
    stats, few, all_of_them = run_to_end(graph, engine, slow.out, roomy.out)
    assert all_of_them == list(range(200))
    assert few[:2] == [0, 1]
    assert stats.edges["camera.out->slow.inp"].reasons == {"overrun": 200 - len(few)}


def test_two_edges_into_one_input_each_keep_their_order(engine):
    graph = Graph()
    merged = graph.add("merged", Relay())
    graph.connect(graph.add("a", Items(range(100))).out, merged.inp)
    graph.connect(graph.add("b", Items(range(100, 200))).out, merged.inp)
    seen = run_to_end(graph, engine, merged.out)[1]
    assert sorted(seen, key=lambda n: n >= 100) == list(range(200))


class Stamps(Node):
    inp = Input[Any]()
    out = Output[Any]()

    @on(inp)
    def show(self, _):
        self.out.send(self.stamp)


def test_sends_inherit_the_stamp_in_hand(engine):
    graph = Graph()
    began = time.perf_counter()
    graph.chain(Count(3), Relay(), last := Stamps())
    stamps = run_to_end(graph, engine, last.out)[1]
    assert [(s.origin, s.seq, s.sender, s.restarts) for s in stamps] == [
        ("count", n, "relay", 0) for n in range(3)
    ]
    assert all(began < s.time < time.perf_counter() and s.age > 0 for s in stamps)


def test_a_timer_keeps_its_period_and_numbers_only_what_it_sends(engine):
    class Sparse(Node):
        out = Output[int]()

        def setup(self):
            self.ticks = 0

        @every(0.01)
        def tick(self):
            self.ticks += 1
            if self.ticks % 2 == 0:
                self.out.send(self.ticks)
            if self.ticks == 20:
                self.finish()

    graph = Graph()
    graph.chain(Sparse(), last := Stamps())
    began = time.perf_counter()
    stamps = run_to_end(graph, engine, last.out)[1]
    assert [s.seq for s in stamps] == list(range(10))
    assert stamps[-1].time - began >= 0.19


class World(Node):
    """Takes one step for each action."""

    steps: int
    actions = Input[int]()
    states = Output[int]()

    @on(actions)
    def step(self, action):
        self.states.send(action, stamp=self.new_stamp())
        if action == self.steps:
            self.finish()


def test_a_lock_step_loop_starts_from_the_initial_value(engine):
    graph = Graph()
    world, agent = graph.add("world", World(200)), graph.add("agent", Map(lambda n: n + 1))
    graph.connect(world.states, agent.inp)
    graph.feedback(agent.out, world.actions, Queue(1), initial=0)
    stats, seen = run_to_end(graph, engine, world.states)
    assert seen == list(range(201))
    late = stats.edges["agent.out->world.actions"]
    assert (late.sent, late.delivered, late.reasons) == (202, 201, {"ended": 1})


def test_a_full_feedback_queue_is_an_error_that_names_the_edge(engine):
    graph = Graph()
    a, b = graph.add("a", Burst(100)), graph.add("b", Relay(delay=0.05))
    graph.feedback(a.out, b.inp, Queue(2))
    with (
        pytest.raises(NodeError, match=r"a\.out->b\.inp is full"),
        launch(graph, engine=engine) as run,
    ):
        run.wait(PATIENCE)
    balanced(run)


def test_a_source_counts_what_its_hardware_skipped_on_every_edge(engine):
    class Camera(Node):
        out = Output[int]()

        @every(0)
        def emit(self):
            yield 0
            self.out.drop("gap", 3)
            yield 4

    graph = Graph()
    camera = graph.add("camera", Camera())
    for name in "ab":
        graph.connect(camera.out, graph.add(name, Relay()).inp)
    [stats] = run_to_end(graph, engine)
    counts = [(edge.sent, edge.delivered, edge.reasons) for edge in stats.edges.values()]
    assert counts == [(5, 2, {"gap": 3})] * 2


def test_the_link_service_rests_when_idle_and_serves_a_long_handler_that_nobody_expected():
    class Slow(Node):
        def setup(self):
            assert served.wait(PATIENCE)

    lock, closing, served, rests = threading.Lock(), threading.Event(), threading.Event(), []
    runner = Runner("slow", Slow(), lock)
    inbox = SimpleNamespace(received=0)
    service = LinkService([runner.caller], [inbox], served.set, closing)
    rests.append(service._longest_safe_rest())
    inbox.received = 10**6
    rests.append(service._longest_safe_rest())
    assert rests[1] < LONG_HANDLER < 0.1 < rests[0]
    runner.caller.alarms = None
    thread = threading.Thread(target=service.watch)
    thread.start()
    try:
        with lock:
            runner.setup()
    finally:
        closing.set()
        thread.join()
