"""Joins, silence, and a learner's answers landing on fixed frames."""

import random
import time

from graph_kit import Count, Relay, run_to_end

from ranvier.pipeline import Graph, Input, Map, Node, Output, Queue, Stamp, on
from ranvier.pipeline.testing import drive


class Pair(Node):
    a = Input[int]()
    b = Input[int]()
    out = Output[tuple]()

    @on(a, b)
    def pair(self, a, b):
        self.out.send((a, b))


class Listener(Pair):
    b = Input[int](optional=True)


class Nearby(Node):
    a = Input[str]()
    b = Input[str]()
    out = Output[str]()

    @on(a, b, within=0.1)
    def pair(self, a, b):
        self.out.send(a + b)


def diamond(join, branch, total, policy=Queue()):
    graph = Graph()
    source = graph.add("source", Count(total))
    graph.add("branch", branch)
    graph.add("join", join)
    graph.connect(source.out, join.a)
    graph.connect(source.out, branch.inp, policy)
    graph.connect(branch.out, join.b)
    return graph


def test_a_slow_branch_with_a_deep_queue_still_matches_everything(engine):
    join = Pair()
    stats, seen = run_to_end(diamond(join, Relay(delay=0.001), 400, Queue(200)), engine, join.out)
    assert seen == [(n, n) for n in range(400)]
    assert not any(edge.dropped for edge in stats.edges.values())


def test_a_sparse_branch_stalls_nothing_and_leaves_the_rest_unmatched(engine):
    class Sparse(Relay):
        def relay(self, number):
            if number % 250 == 0:
                self.out.send(number)

    join = Pair()
    stats, seen = run_to_end(diamond(join, Sparse(), 1000), engine, join.out)
    assert seen == [(n, n) for n in (0, 250, 500, 750)]
    assert stats.edges["source.out->join.a"].reasons == {"unmatched": 996}


def test_marked_silence_lets_a_lock_step_receiver_go_on_and_is_not_counted(engine):
    join = Listener()
    graph = diamond(join, Map(lambda n: n if n % 100 == 3 else None), 300)
    stats, seen = run_to_end(graph, engine, join.out)
    assert seen == [(n, n if n % 100 == 3 else None) for n in range(300)]
    assert stats.edges["branch.out->join.b"].sent == 3


def test_lateness_is_not_taken_for_silence():
    with drive(Listener()) as driver:
        driver.feed(first := Stamp("camera", 0, 0.0), a=1)
        assert driver.take("out") == []
        driver.feed(first, b=2)
        assert driver.take("out") == [(1, 2)]


def test_other_origins_do_not_match():
    with drive(Pair()) as driver:
        driver.feed(Stamp("left", 0, 0.0), a=1)
        driver.feed(Stamp("right", 0, 0.0), b=2)
        driver.feed(Stamp("left", 0, 0.0, restarts=1), b=3)
        assert driver.take("out") == []


def test_a_join_by_time_takes_the_nearest_partner():
    with drive(Nearby()) as driver:
        for seq, name in enumerate("pqrs"):
            driver.feed(Stamp("fast", seq, seq * 0.04), a=name)
        driver.feed(Stamp("slow", 0, 0.085), b="X")
        driver.feed(Stamp("slow", 1, 5.0), b="Y")
        driver.feed(Stamp("fast", 4, 4.95), a="t")
        assert driver.take("out") == ["rX", "tY"]


def test_a_join_holds_a_bounded_number_of_messages():
    with drive(Pair()) as driver:
        for seq in range(1000):
            driver.feed(Stamp("camera", seq, seq), a=seq)
        driver.feed(Stamp("camera", 0, 0.0), b=0)
        driver.feed(Stamp("camera", 999, 999.0), b=999)
        assert driver.take("out") == [(999, 999)]


class Apprentice(Node):
    """Asks a learner at every fifth frame, and reports which answer each frame was served by."""

    frames = Input[int]()
    answers = Input[int]()
    questions = Output[int]()
    out = Output[int]()

    def is_external(self):
        return False

    def setup(self):
        self.model = -1

    @on(frames)
    def serve(self, number):
        self.out.send(self.model)
        if number % 5 == 0:
            self.questions.send(number)
            self.answers.expect(lag=7)

    @on(answers)
    def swap(self, model):
        self.model = model

    def flush(self):
        self.out.send(self.model)


def erratic_learner(number):
    time.sleep(random.choice([0, 0, 0.02]))
    return None if number == 20 else number


def test_an_answer_applies_at_exactly_its_lag(engine):
    graph = Graph()
    source, node = graph.add("source", Count(100)), graph.add("node", Apprentice())
    learner = graph.add("learner", Map(erratic_learner))
    graph.connect(source.out, node.frames)
    graph.connect(node.questions, learner.inp)
    graph.feedback(learner.out, node.answers, Queue())
    answered = [n for n in range(0, 100, 5) if n != 20]
    expected = [max([n for n in answered if n + 7 <= frame], default=-1) for frame in range(100)]
    assert run_to_end(graph, engine, node.out)[1] == [*expected, 95]
