import numpy as np
import pytest

from ranvier.pipeline import Notice, Stamp
from ranvier.pipeline.payloads.frame_clock import FrameClock


def times(own=None, stamps=None, indices=None, fps=10, own_fps=None):
    """With `stamps`, the source is live."""
    count = len(next(given for given in (own, stamps, indices) if given is not None))
    clock = FrameClock(fps, realtime=stamps is not None)
    stamps = np.random.default_rng(0).random(count) if stamps is None else stamps
    frames = zip(indices or range(count), stamps, own or [None] * count, strict=True)
    found = [clock(index, Stamp("s", 0, stamp), time, own_fps) for index, stamp, time in frames]
    assert (np.diff(found) > 0).all()
    return clock.clock, pytest.approx(found)


def test_the_best_clock_is_used_and_pauses_are_kept():
    assert times([5, 5.1, 9], stamps=[1, 2, 3]) == ("instrument", [5, 5.1, 9])
    assert times(stamps=[1, 1.1, 7]) == ("stamp", [1, 1.1, 7])
    assert times(indices=[0, 1, 5]) == ("index", [0, 0.1, 0.5])


def test_frames_that_are_not_numbered_or_share_a_stamp_are_a_period_apart():
    assert times(indices=[0, 0, 0])[1] == [0, 0.1, 0.2]
    assert times(stamps=[1, 1, 1, 1.15, 1.3])[1] == [1, 1.1, 1.2, 1.275, 1.3]


def test_the_end_of_a_backlog_of_unknown_age_is_no_pause():
    assert times(stamps=[1, 1, 86402, 86402.1, 86410])[1] == [1, 1.1, 1.2, 1.3, 9.2]


def test_time_goes_on_across_a_reset():
    with pytest.warns(Notice, match="went back at frame 2"):
        assert times([5, 5.1, 0, 0.1])[1] == [5, 5.1, 5.2, 5.3]
    with pytest.warns(Notice, match="went back"):
        assert times([5, 5.1, 0, 0.1], stamps=[1, 1.1, 4.1, 4.3])[1] == [5, 5.1, 8.1, 8.2]


def test_a_stalled_clock_is_bridged_and_a_coarse_one_does_not_drift():
    with pytest.warns(Notice, match="stood still"):
        assert times([2.0] * 40 + [2.1, 2.2])[1] == 2 + np.arange(42) / 10
    assert times([n // 5 / 2 for n in range(100)])[1] == np.arange(100) / 10
    assert times([0, None, np.nan, 0.3])[1] == [0, 0.1, 0.2, 0.3]


def test_a_contradicted_rate_is_told_but_a_pause_or_a_lost_frame_is_not():
    with pytest.warns(Notice, match="state a rate of 30 a second.*fps = 10"):
        times(indices=[0], own_fps=30)
    with pytest.warns(Notice, match="came at 20 a second.*fps = 10"):
        times(stamps=np.arange(60) / 20)
    times(stamps=[n / 10 + 5 * (n // 30) for n in range(200)], own_fps=9.9)
    times(stamps=np.arange(0, 200, 2) / 10, indices=[*range(0, 200, 2)])
