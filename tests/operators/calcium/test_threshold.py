"""One transient, one stimulus."""

from dataclasses import replace

import numpy as np
import pytest
from calcium_kit import activity

from ranvier.operators.calcium import Threshold, Trigger
from ranvier.pipeline import Notice
from ranvier.pipeline.testing import drive

FPS, LEVEL = 30, 0.3


def trace(onsets, heights, decay, noise, seed, length):
    since = np.arange(length) - np.reshape(onsets, (-1, 1))
    clean = np.reshape(heights, (-1, 1)) * np.exp(-since.clip(0) / (decay * FPS)) * (since >= 0)
    return clean.sum(0) + np.random.default_rng(seed).normal(0, noise, length)


def fired(values):
    crossed = Threshold()
    return [n for n, value in enumerate(values.tolist()) if crossed(value, n / FPS, LEVEL, 0.0)]


@pytest.mark.parametrize("floor", [0, -np.inf])
@pytest.mark.parametrize(("decay", "noise"), [(0.5, 0.03), (0.5, 0.05), (1.5, 0.02), (1.5, 0.05)])
def test_each_transient_fires_once_and_in_its_first_frame(decay, noise, floor):
    onsets = np.arange(100, 12_000, 300)
    values = trace(onsets, 1.0, decay, noise, 0, 12_000).clip(floor)
    assert ((values[1:] >= LEVEL) & (values[:-1] < LEVEL)).sum() > 1.1 * len(onsets)
    stimuli = fired(values)
    assert set(onsets) <= set(stimuli) and len(stimuli) <= len(onsets) + 1


@pytest.mark.parametrize("seed", range(5))
def test_a_second_transient_on_the_tail_of_the_first_fires_at_once(seed):
    # It comes when the first has fallen to 0.24, just under the threshold.
    assert fired(trace([100, 143], [1.0, 0.3], 1.0, 0.03, seed, 300)) == [100, 143]


def test_back_at_rest_the_least_crossing_counts_however_noisy_the_trace():
    values = trace([100], 1.0, 0.5, 0.1, 0, 300).clip(None, 0.29)
    values[[100, 250]] = 1.0, LEVEL
    assert fired(values) == [100, 250]


def test_nan_changes_nothing():
    values = trace([100, 200], 1.0, 0.5, 0.05, 0, 300)
    gapped = np.stack([values, np.nan * values], 1).ravel()
    assert fired(gapped) == [2 * n for n in fired(values)] == [200, 400]


@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_noise_that_crosses_the_threshold_fires_nothing_but_a_clear_transient_does(noise):
    onsets = np.arange(300, 6000, 600)
    values = trace(onsets, 9 * noise, 0.1, noise, 0, 6000)
    assert (values >= LEVEL).sum() > 50
    with pytest.warns(Notice, match="alone crosses the threshold of 0.3"):
        assert [n for n in fired(values) if n > 200] == onsets.tolist()  # once it is known


@pytest.mark.parametrize("rest", [-0.3, 0, 0.1])
def test_a_threshold_clear_of_the_noise_is_never_raised(rest):
    for seed in range(200):
        values = (rest + trace([], [], 1, LEVEL / 3, seed, 100)).clip(None, 0.99 * LEVEL)
        values[seed % 100] = LEVEL
        assert fired(values) == [seed % 100]


@pytest.mark.parametrize("cells", [[0], [0, 1]])
def test_the_noise_of_other_cells_costs_no_stimulus(cells):
    dff = np.random.default_rng(0).normal(0, [0.03] * 2 + [0.5] * 30, (105, 32))
    dff[:100, 2], dff[104, :2] = dff[:100, 2].clip(None, 0.29), 0.35
    with drive(Trigger(2, refractory=0.0, fps=FPS)) as trigger:
        for index, values in enumerate(np.float32(dff)):
            trigger.set(cells=cells if index >= 100 else 2)
            trigger.feed(activity=replace(activity(index + 4, 32), dff=values))
        assert len(trigger.take("stimuli")) == 1
