import dataclasses
import pickle

import numpy as np
import pytest
from calcium_kit import FPS, node_inputs

from ranvier.operators.calcium import (
    ExtractActivity,
    LearnCells,
    Trigger,
)
from ranvier.pipeline import Activity, InputError, Stamp, Stimulus
from ranvier.pipeline.testing import drive


@pytest.fixture
def steps():
    return node_inputs()


def test_one_node_gives_what_the_three_give(steps):
    with drive(ExtractActivity(FPS)) as extract:
        for step in steps["extract"]:
            extract.feed(**step)
        joined, bins = extract.take("activity"), extract.take("bins")
    apart = [vars(step["activity"]) for step in steps["trigger"]]
    np.testing.assert_equal([vars(activity) for activity in joined], apart)
    np.testing.assert_equal(bins, [step["bins"] for step in steps["learner"]])


def test_a_light_snapshot_is_small_and_keeps_every_cell(steps):
    bins = steps["learner"]
    with drive(LearnCells(exact_snapshots=False)) as light, drive(LearnCells()) as exact:
        for step in bins[:-6]:
            light.feed(**step)
            exact.feed(**step)
        state, before = light.node.snapshot(), light.take("cells")[-1]
        assert len(pickle.dumps(state)) < len(pickle.dumps(exact.node.snapshot())) / 4
        light.node.restore(state)
        for step in bins[-6:]:
            light.feed(**step)
        after = light.take("cells")[-1]
    assert after.version > before.version and len(before.ids) > 5
    moved = after.centres[np.isin(after.ids, before.ids)] - before.centres
    assert np.abs(moved).max() < 1.5


def test_a_flagged_frame_repeats_the_last_values_and_has_no_spikes(steps):
    before, blank = (steps["trigger"][index]["activity"] for index in (199, 200))
    assert blank.flagged and len(blank.dff) > 5 and not blank.spikes.any()
    assert np.array_equal(blank.traces, before.traces) and np.array_equal(blank.dff, before.dff)


def activity(dff, index=0, flagged=False):
    dff = np.float32(dff)
    centres = np.float32([(10 * cell, 5) for cell in range(len(dff))])
    return Activity(index, dff, dff, 0 * dff, 0 * dff, 2, centres, (1.0, -2.0), 1.0, flagged)


def fired(driver, rows, first=0):
    frames = []
    for index, row in enumerate(rows, first):
        driver.feed(Stamp("scope", index, index / 10), activity=activity(row))
        frames += [index for _ in driver.take("stimuli")]
    return frames


def test_a_trigger_fires_once_a_rise_and_heeds_live_changes():
    pulses = [[0], [1], [1], [0], [1], [0], [0], [1]]
    with drive(Trigger(threshold=0.5, refractory=0.5)) as driver:
        assert fired(driver, pulses) == [1, 7]
        driver.set(refractory=0.0)
        assert fired(driver, pulses, 10) == [11, 14, 17]
        driver.set(threshold=2.0)
        assert fired(driver, pulses, 20) == []
        with pytest.raises(InputError, match="refractory"):
            driver.set(refractory=-1.0)


def test_an_ensemble_needs_its_mean_and_all_of_its_cells():
    with drive(Trigger(cells=(0, 2), threshold=0.5, refractory=0.0)) as driver:
        assert fired(driver, [[9, 9], [9, 0, np.nan], [0.8, 9, 0], [0.6, 0, 0.5]]) == [3]


def test_a_trigger_aims_in_the_raw_frame_and_ignores_flagged_ones():
    with drive(Trigger(targets=[1])) as driver:
        driver.feed(activity=activity([1, 0], flagged=True))
        assert driver.take("stimuli") == []
        driver.feed(activity=activity([1, 0]))
        assert driver.take("stimuli") == [Stimulus(((9.0, 7.0),))]
        driver.feed(activity=activity([0, 0]))
        bent = dataclasses.replace(activity([1, 0]), warp=np.float32([(5, 5), (0.5, -1)]))
        driver.feed(Stamp("scope", 9, 1e12), activity=bent)
        assert driver.take("stimuli") == [Stimulus(((8.5, 8.0),))]


@pytest.mark.parametrize("cells", [(), -1, (0.5,)])
def test_a_trigger_refuses_what_is_no_id(cells):
    with pytest.raises(InputError, match="whole numbers"):
        Trigger(cells)
