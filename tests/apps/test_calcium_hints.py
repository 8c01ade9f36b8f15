"""Bad frames and an actuator's pulses, as hints about artefacts."""

import numpy as np
import pytest
import tifffile
from calcium_kit import FPS, film
from command_kit import ranvier

from ranvier.apps.calcium import Calcium
from ranvier.operators.calcium import ExtractActivity, Register
from ranvier.pipeline import Frame, Graph, InputError, Items, Stamp, Stimulus, launch
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator, Outcome, read_results

NODES = {"activity": lambda **given: ExtractActivity(FPS, **given), "registered": Register}


def flagged(output, frames, outcomes=(), **given):
    """Each outcome comes before the first frame that is stamped after it."""
    due = [Outcome(result, "", "", frame / FPS, 0.0) for result, frame in outcomes]
    with drive(NODES[output](**given)) as driver:
        for n, pixels in enumerate(frames):
            while due and due[0].time <= n / FPS:
                driver.feed(pulses=due.pop(0))
            driver.feed(Stamp("scope", n, n / FPS), frames=Frame(pixels, 100 + n, fps=FPS))
        return [n for n, each in enumerate(driver.take(output)) if each.flagged]


@pytest.mark.parametrize("output", NODES)
def test_listed_frames_are_flagged_by_their_index(output):
    assert flagged(output, film().frames[:10], bad_frames=[3, 100, 104, 105]) == [0, 4, 5]


@pytest.mark.parametrize("output", NODES)
def test_a_pulse_lets_fainter_light_be_found_and_hides_nothing_by_itself(output):
    frames = film().frames[:70].copy()
    frames[60:62] += 35  # a seventh of the tissue's light
    pulses = [("sent", 40.5), ("safe", 43.5), ("sent", 59.5), ("safe", 61.5)]
    assert flagged(output, frames) == []
    assert flagged(output, frames, pulses) == [60, 61]


@pytest.mark.parametrize("output", NODES)
def test_flag_pulses_flags_what_a_pulse_may_have_reached(output):
    pulses = [("safe", 0), ("dry run", 2.5), ("refused", 4.5), ("sent", 9.5), ("safe", 11.5)]
    assert flagged(output, film().frames[:20], pulses, flag_pulses=True) == [10, 11, 12]


@pytest.mark.parametrize("wrong", [[-1], [1.5], [True]])
def test_what_is_no_frame_number_is_refused(wrong):
    for make in NODES.values():
        with pytest.raises(InputError, match="bad_frames"):
            make(bad_frames=wrong)


def test_pulses_refuses_what_is_no_outcome():
    with pytest.raises(InputError, match="actuator's outcomes"), drive(Register()) as driver:
        driver.feed(pulses=Stimulus())


class Lamp(Actuator):
    def apply(self, command):
        pass

    def make_safe(self):
        pass


def test_the_subgraph_takes_an_actuators_outcomes_and_bad_frames(tmp_path):
    graph = Graph()
    movie = graph.add("movie", Items([Frame(p, n) for n, p in enumerate(film().frames[:8])]))
    calcium = graph.add("calcium", Calcium(fps=FPS, repeatable=True, bad_frames=[5]))
    lamp = graph.add("lamp", Lamp(log=tmp_path / "lamp.csv"))
    graph.connect(movie.out, calcium.frames)
    graph.connect(graph.add("commands", Items([False])).out, lamp.commands)
    graph.connect(lamp.outcomes, calcium.pulses)
    graph.tap(calcium.activity)
    with launch(graph, engine="inline") as run:
        run.wait()
    assert np.flatnonzero([each.flagged for each in run.tap(calcium.activity)]).tolist() == [5]
    assert run.stats().edges["lamp.outcomes->calcium-extract.pulses"].delivered > 0


@pytest.fixture
def command(tmp_path):
    tifffile.imwrite(tmp_path / "movie.tif", film().frames[:80], photometric="minisblack")
    options = "--fps", FPS, "--engine", "inline", "--out", tmp_path / "out", "--bad-frames"
    return lambda name: ranvier("calcium", tmp_path / "movie.tif", *options, tmp_path / name)


@pytest.mark.parametrize("name", ["bad.txt", "bad.npy"])
def test_the_command_reads_bad_frames(tmp_path, command, name):
    (tmp_path / "bad.txt").write_text("70, 3\n4\n")
    np.save(tmp_path / "bad.npy", [70, 3, 4])
    assert command(name) == 0
    assert np.flatnonzero(read_results(tmp_path / "out")["flagged"]).tolist() == [3, 4, 70]


@pytest.mark.parametrize(
    ("text", "said"), [("3-5", "whole frame numbers"), ("-1", "from 0"), ("80", "the last is 79")]
)
def test_the_command_refuses_what_are_not_its_frames(tmp_path, command, text, said):
    (tmp_path / "bad.txt").write_text(text)
    assert said in command("bad.txt")
