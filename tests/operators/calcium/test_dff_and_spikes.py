import numpy as np
import pytest
from scipy import linalg, optimize, signal

from ranvier.operators.calcium import DeltaF, Oasis
from ranvier.operators.calcium.kernels.trace_kernels import _ranked, step_oasis
from ranvier.pipeline import InputError

FPS, FALL = 30, np.exp(-1 / 15)


def transients(frames=6000, rate=0.3):
    spikes = np.random.default_rng(0).random(frames) < rate / FPS
    return spikes, signal.lfilter([1], [1, -FALL], spikes)


def noise(frames, size):
    return np.random.default_rng(1).normal(0, size, frames)


def through(step, values):
    return np.array([step([value])[0] for value in values])


def test_dff_holds_its_baseline_and_height_while_half_the_light_bleaches_away():
    true = 0.5 * transients()[1]
    dff = through(DeltaF(FPS), 100 * 0.5 ** np.linspace(0, 1, 6000) * (1 + true) + noise(6000, 2))
    assert np.abs((dff - true)[600:].reshape(-1, 300).mean(1)).max() < 0.08


@pytest.mark.parametrize("baseline", [-100, -1, 0, 1])
def test_a_rise_from_a_negative_or_zero_baseline_is_positive_and_finite(baseline):
    true = transients()[1]
    dff = through(DeltaF(FPS), baseline + 30 * true + noise(6000, 2))
    assert np.corrcoef(dff[100:], true[100:])[0, 1] > 0.9 and np.abs(dff).max() < 30


def test_dff_counts_the_background_and_takes_a_guess_for_a_trace_that_begins_high():
    delta_f = DeltaF(FPS)
    assert delta_f([50, np.nan], background=100, resting=0)[0] == pytest.approx(0.5)
    assert delta_f([40, np.nan, 10], background=100, resting=0) == pytest.approx(
        [0.4, np.nan, 0.1], nan_ok=True
    )


def test_nan_changes_nothing_in_dff():
    values = 100 + noise(200, 2)
    with_gap = through(DeltaF(FPS), np.insert(values, 77, np.nan))
    assert np.array_equal(np.delete(with_gap, 77), through(DeltaF(FPS), values))


def test_the_pools_solve_non_negative_deconvolution_exactly():
    values = 1 + transients(80, rate=3)[1] + noise(80, 0.3)
    state, pools = np.zeros((1, 4), np.float32), np.zeros((1, 100, 4), np.float32)
    spikes = []  # each frame's, as it is seen after the last
    for shares in np.eye(80, dtype=np.float32)[::-1]:
        state[:] = 0
        steps = [step_oasis(np.float32([v]), FALL, 0, shares, state, pools) for v in values]
        spikes.append(steps[-1][1, 0])
    response = linalg.toeplitz(FALL ** np.arange(80), np.zeros(80))
    assert spikes[1:] == pytest.approx(optimize.nnls(response, values)[0][1:], abs=1e-4)


def test_spikes_land_on_their_frames_and_a_delay_improves_them():
    spikes, calcium = transients(rate=1)
    scores = []
    for delay in (0, 2, 5):
        inferred = through(Oasis(FPS, 0.5, delay), calcium + noise(6000, 0.25))[delay:]
        assert inferred.min() >= 0
        scores.append(np.corrcoef(inferred, spikes[: len(inferred)])[0, 1])
    assert 0.7 < scores[0] < scores[1] and scores[2] > 0.8


def test_a_missing_sample_makes_no_spike_and_keeps_the_timing():
    calcium = signal.lfilter([1], [1, -FALL], np.isin(np.arange(300), [200, 250]))
    calcium[:5] = calcium[205] = calcium[251] = np.nan
    inferred = through(Oasis(FPS, 0.5, 2), calcium)
    assert np.isnan(inferred[:5]).all()
    assert np.flatnonzero(inferred[5:] > 0.4).tolist() == [202 - 5, 252 - 5]


def test_a_wrong_delay_is_refused():
    with pytest.raises(InputError, match="delay must be from 0 to 100"):
        Oasis(FPS, delay=-1)


def test_the_baseline_holds_through_a_long_rise_and_through_a_dip():
    true = np.repeat([0, 0.5, 0, -0.3, 0], np.multiply([40, 65, 100, 8, 20], FPS))
    dff = through(DeltaF(FPS), 100 * (1 + true) + noise(len(true), 2))
    assert np.abs((dff - true)[FPS:].reshape(-1, FPS).mean(1)).max() < 0.02


def test_a_ranked_block_is_found_from_any_start_also_among_equals():
    blocks = np.float32(np.random.default_rng(0).integers(-5, 5, 30))
    for start in np.float32([-99, 0, 0.5, 99, np.nan]):
        assert [_ranked(blocks, rank, start) for rank in range(30)] == sorted(blocks)


def test_the_state_of_an_old_snapshot_carries_on():
    old = DeltaF(FPS, window=30)
    old._ring = old._ring[:, :60]
    through(old, 100 + noise(1000, 2))
    old._state = old._state[:, :9]
    assert through(old, [150] * 50) == pytest.approx(0.5, abs=0.01)
