"""What a node says reaches the caller once, and stays with the run's counts."""

import warnings

import pytest
from graph_kit import PATIENCE, Count, Relay, until

from ranvier.pipeline import Graph, NodeError, Notice, launch, notice
from ranvier.pipeline.base.notices import MOST_NOTICES
from ranvier.pipeline.base.text import from_cell, printable, to_cell
from ranvier.pipeline.stats.stored import stats_from_plain, stats_to_plain
from ranvier.pipeline.testing import drive


class Guesser(Relay):
    def setup(self):
        notice("The axes are a guess.")

    def relay(self, message):
        notice("The axes are a guess.")
        notice(f"Frame {message} is dark.", topic="dark")


def test_a_notice_is_a_warning_while_the_run_goes_and_is_stored(engine, recwarn):
    graph = Graph()
    graph.chain(Count(period=0.005), Guesser())
    with launch(graph, engine=engine) as run:
        until(lambda: sum(each.category is Notice for each in recwarn) == 2)
        until(lambda: run.stats().edges["count.out->guesser.inp"].delivered > 3)
    told = [str(each.message) for each in recwarn if each.category is Notice]
    assert told == ["'guesser': The axes are a guess.", "'guesser': Frame 0 is dark."]
    assert [*map(str, stats_from_plain(stats_to_plain(run.stats())).notices)] == told


def test_a_filter_that_makes_it_an_error_does_not_end_the_experiment():
    graph = Graph()
    graph.chain(Count(50), Guesser())
    run = launch(graph, engine="inline")
    with pytest.raises(Notice, match="axes"):
        run.wait(PATIENCE)
    assert run.stats().edges["count.out->guesser.inp"].delivered == 50


def test_a_launch_that_fails_still_gives_its_notices():
    class Misled(Guesser):
        def setup(self):
            super().setup()
            raise ValueError("too few frames")

    graph = Graph()
    graph.chain(Count(1), Misled())
    with pytest.warns(Notice, match="axes"), pytest.raises(NodeError, match="too few"):
        launch(graph, engine="inline")


def test_a_flood_of_notices_is_cut_off_and_says_so():
    class Chatty(Relay):
        def relay(self, message):
            notice(f"Number {message}.")

    with warnings.catch_warnings(record=True, action="always") as told, drive(Chatty()) as driver:
        for number in range(2 * MOST_NOTICES):
            driver.feed(inp=number)
    assert len(told) == MOST_NOTICES + 1
    assert "left out" in told[-1].message.text


def test_frames_that_a_slow_node_cost_are_told_of():
    class Burst(Count):
        def setup(self):
            self.cannot_wait = True

        def flush(self):
            for number in range(20):
                self.out.send(number)

    graph = Graph()
    graph.chain(Burst(0), Relay())
    with pytest.warns(Notice, match="20 messages: 12 as overrun"):
        launch(graph, engine="inline").wait(PATIENCE)


def test_escape_codes_are_spelt_out():
    assert printable("a\x1b[2J\x9b\rµ\n") == "a\\x1b[2J\\x9b\\rµ\n"
    assert "\x1b" not in str(Notice("\x1b[31m", "node"))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1", "\t=1", "'=1"])
def test_a_formula_stays_text_and_comes_back(text):
    assert to_cell(text) == f"'{text}"
    assert from_cell(to_cell(text)) == text


@pytest.mark.parametrize("text", ["", "-1.5e-3", "cell 1", "'quoted'"])
def test_other_text_and_numbers_are_left_alone(text):
    assert from_cell(to_cell(text)) == text
    assert to_cell(text) == text
