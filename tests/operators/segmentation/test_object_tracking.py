import numpy as np
import pytest
from nuclei_kit import discs, field

from ranvier.operators.segmentation import (
    MeanFrame,
    MeasureObjects,
    ObjectTracker,
    Segment,
    measure_objects,
)
from ranvier.operators.segmentation.measuring import _FURTHER
from ranvier.pipeline import Frame, InputError
from ranvier.pipeline.testing import drive

SHAPE = 160, 200
PLACES = np.array([(30, 30), (34, 52), (70, 41), (95, 90), (50, 110), (110, 25), (20, 84)])


def ids_at(tracker, centres, seed=0):
    """The objects are numbered in a new order each time, as a segmenter may do."""
    order = np.random.default_rng(seed).permutation(len(centres))
    tracked = tracker(discs(SHAPE, np.asarray(centres)[order], 7))
    return [int(tracked[round(y), round(x)]) for y, x in centres]


def test_ids_last_through_wandering_and_a_jump_of_the_stage():
    tracker, random, places = ObjectTracker(), np.random.default_rng(1), PLACES.astype(float)
    first = ids_at(tracker, places)
    assert sorted(first) == list(range(1, 8))
    for step in range(12):
        places += random.normal(0, 0.7, places.shape) + np.multiply((21, 44), step == 6)
        assert ids_at(tracker, places, step) == first


def test_objects_that_pass_each_other_keep_their_ids():
    tracker = ObjectTracker()
    seen = [ids_at(tracker, [(50, 20 + 12 * n), (59, 180 - 12 * n)], n) for n in range(13)]
    assert all(ids == seen[0] for ids in seen)


@pytest.mark.parametrize(("gap", "expected"), [(2, 1), (3, 2)])
def test_an_id_outlasts_a_short_gap_and_is_never_reused(gap, expected):
    tracker = ObjectTracker(memory=2)
    ids_at(tracker, [(30, 30)])
    for _ in range(gap):
        assert not tracker(np.zeros(SHAPE, int)).any()
    assert ids_at(tracker, [(31, 30)]) == [expected]


def test_what_is_far_off_or_in_another_size_of_frame_is_new():
    for tracker, expected in (ObjectTracker(), 2), (ObjectTracker(max_distance=40), 1):
        ids_at(tracker, [(30, 30)])
        assert ids_at(tracker, [(30, 60)]) == [expected]
    assert tracker(discs((80, 80), [(30, 70)], 7)).max() == 2


def test_measurements():
    labels = np.zeros((8, 10), np.int32)
    labels[0:2, 0:3], labels[4:7, 5:8] = 2_000_000_000, 4
    table = measure_objects(labels, np.arange(80).reshape(8, 10), ("area", "intensity_max"))
    assert {name: column.tolist() for name, column in table.items()} == {
        "id": [4, 2_000_000_000],
        "y": [5, 0.5],
        "x": [6, 1],
        "at_edge": [False, True],
        "area": [9, 6],
        "intensity_max": [67, 12],
    }
    full, empty = (measure_objects(each, labels, _FURTHER) for each in (labels, 0 * labels))
    assert list(full) == list(empty) and not any(map(len, empty.values()))
    with pytest.raises(InputError, match="Did you mean 'solidity'"):
        MeasureObjects(("solidty",))


def test_the_mean_survives_a_restart():
    with drive(MeanFrame()) as before, drive(MeanFrame()) as after:
        before.feed(frames=Frame(np.full((2, 2), 250, np.uint8)))
        after.node.restore(before.node.snapshot())
        after.feed(frames=Frame(np.full((2, 2), 255, np.uint8)))
    assert after.take("mean")[0].pixels.tolist() == [[252.5] * 2] * 2


def test_settings_change_while_it_runs():
    with drive(Segment()) as driver:
        driver.feed(frames=Frame(field()[0]))
        driver.set(min_area=1000)
        driver.feed(frames=Frame(field()[0]))
        assert [each.labels.max() for each in driver.take("objects")] == [5, 0]
        with pytest.raises(InputError, match="threshold"):
            driver.set(threshold=2.0)
