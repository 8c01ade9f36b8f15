"""What panels make of their streams."""

import numpy as np
import pytest
from view_kit import activity, cells

from ranvier.apps.calcium import add_calcium
from ranvier.operators.calcium import Trigger
from ranvier.pipeline import Frame, Graph, Stamp, Step, Stimulus
from ranvier.pipeline.agents import Action
from ranvier.pipeline.payloads.learning import GameState
from ranvier.sinks.view.panels.base import Wish
from ranvier.sinks.view.panels.choice import choose_panels
from ranvier.sinks.view.panels.curves import Curve
from ranvier.sinks.view.panels.games import GamePanel
from ranvier.sinks.view.panels.pictures import encode
from ranvier.sinks.view.panels.talk import TalkPanel
from ranvier.sources import VirtualMicroscope


def offer(panel, output, value, time=0.0):
    panel.offer(output, Stamp("scope", 0, time), value, panel.version + 1)


@pytest.fixture
def calcium():
    graph = Graph()
    scope = graph.add("scope", VirtualMicroscope())
    branch = add_calcium(graph, scope.frames, fps=10)
    graph.connect(branch.activity, graph.add("trigger", Trigger()).activity)
    panels, sampling = choose_panels(graph._plan())
    tapped = "scope.frames learner.cells extract.activity trigger.stimuli".split()
    assert sorted(map(str, sampling)) == sorted(tapped)
    return panels


def test_a_frame_comes_with_its_own_shift_and_outlines_are_sent_once(calcium):
    panel, _ = calcium
    offer(panel, "learner.cells", cells())
    seen = panel.version
    assert panel.draw(0, Wish()) is None
    for index in 4, 5:
        offer(panel, "scope.frames", Frame(np.full((48, 56), index, np.uint8), index))
    offer(panel, "extract.activity", activity(4, [0, 0, 0], shift=(2.0, -1.0)))
    drawn = panel.draw(seen, Wish())
    assert (drawn["caption"], drawn["shift"]) == (
        "frame 4 · corrected by y +2.0, x -1.0 px",
        [2, -1],
    )
    assert drawn["picks"] == [("trigger", "targets"), ("trigger", "cells")]
    points = np.array([point.split(",") for point in drawn["cells"][1][2].split()], float)
    assert points.mean(axis=0) == pytest.approx([40, 12], abs=0.3)
    seen = panel.version
    offer(panel, "scope.frames", Frame(np.zeros((48, 56)), 6))
    assert "cells" not in panel.draw(seen, Wish())


def test_only_a_cell_that_has_changed_is_outlined_again(calcium):
    panel, _ = calcium
    offer(panel, "scope.frames", Frame(np.zeros((48, 56))))
    offer(panel, "learner.cells", cells())
    before, changed = panel.draw(0, Wish())["cells"], cells()
    changed.patches[1, :, 7:] = 0
    offer(panel, "learner.cells", changed)
    after = panel.draw(0, Wish())["cells"]
    assert after[0] is before[0] and after[1] != before[1]


def test_traces_scroll_grow_and_put_a_stimulus_on_its_frame(calcium):
    _, panel = calcium
    for index in range(3000):
        dff = [index, np.nan, 2, *[3] * 12][: 3 if index < 2990 else 15]
        offer(panel, "extract.activity", activity(index, dff, spikes=dff), time=500 + index / 99)
    for index in 100, 2950:
        offer(panel, "trigger.stimuli", Stimulus(), time=500 + index / 99)
    drawn = panel.draw(0, Wish(cells=(14, 1, 99)))
    assert drawn["ids"] == [14, 0, *range(2, 10)] and drawn["caption"] == "10 of 14 cells"
    assert np.array_equal(drawn["dff"][1], np.arange(2799, 3000))
    assert np.isfinite(drawn["dff"][0]).sum() == 10
    assert drawn["stimuli"] == pytest.approx([295])
    assert panel.draw(0, Wish((14,), page=1))["ids"] == [14, 10, 11, 12, 13]


def test_an_unfit_value_is_named_and_the_panel_recovers(calcium):
    panel, _ = calcium
    offer(panel, "scope.frames", Frame(np.zeros(3)))
    assert panel.draw(0, Wish())["caption"] == "cannot be shown"
    offer(panel, "scope.frames", Frame(np.full((8, 8), np.nan)))
    assert panel.draw(0, Wish())["kind"] == "frames"


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "i2", "f2", "f8", "?"])
def test_a_pictures_levels_give_its_values_back(dtype):
    pixels = np.random.default_rng(0).uniform(0 if "u" in dtype else -99, 250, (9, 7)).astype(dtype)
    picture = encode(pixels)
    values = picture["offset"] + picture["gain"] * picture["levels"][..., 0]
    assert values == pytest.approx(pixels.astype(float), abs=0.01)


def test_a_curve_keeps_the_whole_run_in_a_few_points():
    curve = Curve("x", ["y"])
    for x in range(5000):
        curve.add(x, {"y": 2 * x})
    drawn = curve.draw("")
    assert 100 < len(drawn["x"]) <= 256 and drawn["x"][0] < 50 and drawn["x"][-1] > 4950
    assert drawn["lines"][0] == pytest.approx(2 * drawn["x"])


def test_a_decoded_state_is_set_beside_the_truth_of_its_own_step():
    panel = GamePanel("", {"steps": "step", "states": "state"})
    for index in 7, 8:
        info = {"labels": {"x": np.array([index]), "y": np.array([200])}}
        offer(panel, "steps", Step(index, np.zeros((1, 8, 8)), *[None] * 5, info))
    offer(panel, "states", GameState(7, {"x": [7], "y": [199]}, {"x": 0.9, "y": 0.25}))
    assert panel.draw(0, Wish())["table"]["rows"] == [
        (["x", "7", "7", "90%"], False),
        (["y", "200", "199", "25%"], True),
    ]


def test_talk_counts_what_each_agent_heard():
    panel = TalkPanel("", {"actions": "action"})
    for step in range(8):
        speaks = step % 4 == 3
        offer(panel, "actions", Action("a", step, 0, spoke=speaks))
        offer(panel, "actions", Action("b", step, 0, heard=("a",) * speaks))
    drawn = panel.draw(0, Wish())
    assert np.array_equal(drawn["heard"], [[0, 0], [0.25, 0]])
    assert drawn["turns"][0][-9:].tolist() == [0, 1, 1, 1, 2, 1, 1, 1, 2]
