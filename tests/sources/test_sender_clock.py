"""Streams on a made-up clock, so that each message's true age is known."""

import warnings

import numpy as np
import pytest

from ranvier.pipeline import Notice
from ranvier.sources.timing.sender_clock import SenderClock

TAKEN = np.arange(900) / 30


def errors(theirs, arrived, earliest=None, taken=TAKEN, **options):
    """By how much each message is dated later than it was taken."""
    clock, rng = SenderClock(**options), np.random.default_rng(0)
    latest = np.maximum.accumulate(arrived + rng.exponential(0.001, len(arrived)))
    earliest = latest - 0.001 if earliest is None else np.minimum(earliest, latest - 0.001)
    dates = [clock.date(*times) for times in zip(theirs, earliest, latest, strict=True)]
    clock.heard_nothing(np.inf)
    assert all(date.is_final for date in dates)
    return np.array([date.time for date in dates]) - taken


def held_up(start, end, speed=np.inf):
    """Arrivals when nothing comes from `start` to `end`, and then at `speed` times the pace."""
    return np.where(start > TAKEN, TAKEN, np.maximum(TAKEN, end + (TAKEN - start) / speed))


@pytest.mark.parametrize("rate", [1, 1.0001, 0.99, 1.02])
def test_offset_and_drift(rate):
    assert np.abs(errors(1.8e9 + TAKEN * rate, TAKEN)).max() < 0.01


@pytest.mark.parametrize("speed", [np.inf, 3, 1.5])
def test_a_backlog_in_the_sender_is_old(speed):
    with warnings.catch_warnings(action="ignore", category=Notice):
        assert np.abs(errors(TAKEN + 77, held_up(5, 10, speed))).max() < 0.03


@pytest.mark.parametrize("rate", [1, 0.99, 1.02])
@pytest.mark.parametrize("start", [1, 10])
def test_a_stall_of_ours_is_never_understated(rate, start):
    stalled = (start <= TAKEN) & (start + 5 > TAKEN)
    found = errors(TAKEN * rate, held_up(start, start + 5), np.where(stalled, start, np.inf))
    assert found.max() < 0.01 and found[stalled].min() > -0.3 and found[~stalled].min() > -0.01


@pytest.mark.parametrize("speed", [np.inf, 20, 4])
def test_a_stream_that_opens_with_a_backlog(speed):
    assert np.abs(errors(TAKEN, held_up(0, 5, speed))).max() < 0.06


@pytest.mark.parametrize("speed", [2, 1.3, 1.25])
def test_a_backlog_that_drains_slowly_is_too_old_to_act_on(speed):
    arrived = held_up(0, 5, speed)
    with pytest.warns(Notice, match="runs ahead"):
        ages = arrived - (TAKEN + errors(TAKEN, arrived))
    assert (ages > np.minimum(arrived - TAKEN, 1) - 0.1)[2:].all() and ages[-100:].max() < 0.01


@pytest.mark.filterwarnings("ignore:.*clock drifts")
@pytest.mark.parametrize("work", [0.0003, 0.004, 0.008])
def test_a_sender_that_counts_frames_and_sleeps_stays_fresh(work):
    taken = np.cumsum(1 / 30 + work * np.random.default_rng(1).uniform(0.7, 1.3, len(TAKEN)))
    assert np.abs(errors(1.8e9 + TAKEN, taken, taken=taken)).max() < 0.03
    backlog = np.where(taken < 10, taken, np.maximum(taken, 12 + (taken - 10) / 3))
    assert np.abs(errors(TAKEN, backlog, taken=taken)).max() < 0.03
    taken += 0.2 * (TAKEN > 10)  # it was kept waiting once
    found = errors(TAKEN, taken, taken=taken)
    assert found.max() < 0.01 and found[TAKEN > 11].min() > -0.03


def test_a_true_clock_shows_a_sender_that_is_too_slow_from_the_start():
    taken = TAKEN + np.random.default_rng(1).uniform(0, 1e-4, len(TAKEN))
    with pytest.warns(Notice, match="later than their times"):
        assert errors(taken, 1.04 * taken, taken=taken).max() < 0.35  # of 1.2 s


def test_a_delay_that_stays_is_not_taken_for_drift():
    with pytest.warns(Notice, match="later than their times"):
        assert np.abs(errors(TAKEN, TAKEN + 0.3 * (TAKEN > 5))).max() < 0.03


def test_a_sender_that_falls_ever_further_behind():
    with pytest.warns(Notice, match="later than their times"):
        assert errors(TAKEN, TAKEN + 0.03 * np.maximum(TAKEN - 10, 0)).max() < 0.1


@pytest.mark.parametrize("jump", [-1000, -0.5, 1000])
@pytest.mark.parametrize("at", [3, 7])
def test_a_reset_also_within_a_stall(jump, at):
    stalled = (TAKEN >= 5) & (TAKEN < 10)
    found = errors(TAKEN + jump * (at < TAKEN), held_up(5, 10), np.where(stalled, 5, np.inf))
    assert found.max() < 0.01 and found[TAKEN > 10.1].min() > -0.01


@pytest.mark.parametrize("unit", [1e3, 1e9, 1 / 86400, 0])
def test_a_wrong_unit_falls_back_on_arrival(unit):
    with pytest.warns(Notice, match="not in seconds"):
        found = errors(TAKEN * unit, TAKEN)
    assert found.max() < 0.01 and found[5:].min() > -0.01


def test_a_value_that_comes_out_of_order_is_old():
    taken = np.array([0, 1, 2, 0.5, 4, 5])
    assert np.abs(errors(taken + 9, np.arange(6.0), taken=taken, in_order=False)).max() < 0.01
