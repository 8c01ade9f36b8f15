"""A lasting step in the light, or a border, changes neither the cells nor their ΔF/F."""

import functools

import numpy as np
import pytest
from calcium_kit import FPS, film, nearest
from cuda_kit import simulated

from ranvier.operators.calcium import ActivityExtractor, MotionCorrector
from ranvier.pipeline import Notice

DARK, GAIN, STEP = 200, 20, 300


def analyse(frames):
    extract = ActivityExtractor(FPS, 12)
    return [extract(pixels, index) for index, pixels in enumerate(frames)], extract.cells


def dff_of(activity, cells):
    ids = cells.ids[nearest(film().centres, cells.centres)]
    return np.array([each.dff[ids] for each in activity[STEP:]])


@functools.cache
def clean():
    return dff_of(*analyse(film().frames))


def stepped(gain, offset, row=0, frames=400):
    movie = film().frames[:frames].astype(np.float32)
    after = movie.reshape(-1, 96)[96 * STEP + row :]
    after[:] = DARK + gain * (after - DARK) + offset
    return movie


@pytest.mark.parametrize(
    ("gain", "offset", "row", "words"),
    [
        (1.6, 0, 0, r"factor of 1\.[567]"),
        (0.5, 0, 60, r"factor of 0\.[45]"),
        (0.1, 0, 0, r"factor of 0\.(09|1)"),
        (1, 150, 40, r"evenly, by \+1"),
        (1, -150, 0, "evenly, by -1"),
    ],
)
def test_a_lasting_step_is_soon_undone_with_a_notice(gain, offset, row, words):
    with pytest.warns(Notice, match=words) as told:
        activity, cells = analyse(stepped(gain, offset, row))
    flagged = [each.index for each in activity if each.flagged]
    assert len(told) == 1 and len(flagged) == 12 and flagged[0] == STEP + (row > 0)
    dff = dff_of(activity, cells)
    assert (dff[:13] < clean()[:13].max(0) + 0.15).all()
    assert np.abs((dff - clean())[13:].mean(0)).max() < 0.06
    assert np.polyfit(clean()[13:].ravel(), dff[13:].ravel(), 1)[0] == pytest.approx(1, abs=0.12)


def test_frames_are_left_as_they_are_once_the_light_is_back():
    frames, correct = stepped(2, 0), MotionCorrector()
    frames[340:] = film().frames[340:]
    with pytest.warns(Notice, match="factor of"):
        *_, last = (correct(pixels) for pixels in frames[240:])
    assert not last.flagged and (correct._steps.gain, correct._steps.shift) == (1, 0)


def test_stray_light_is_given_far_longer_to_end():
    frames, correct = film().frames.astype(np.float32), MotionCorrector()
    frames[50:] += GAIN * np.random.default_rng(0).poisson(12, frames[50:].shape)
    with pytest.warns(Notice, match="evenly, by .* at frame 50"):
        flagged = [n for n, pixels in enumerate(frames) if correct(pixels, n).flagged]
    assert flagged == list(range(50, 338))


def responding(course, height):
    """All the tissue brightens, each part by its own share, as fast as the scan sees it."""
    frames = film().frames[:100].astype(np.float32)
    shares = 1 + 0.1 * np.sin(np.add.outer(np.arange(96) / 9, np.arange(96) / 13))
    seconds = (np.arange(100)[:, None] + np.arange(96) / 96 - 40).clip(0) / FPS
    return DARK + (frames - DARK) * (1 + height * shares * course(seconds)[:, :, None])


def burst(seconds):
    return (1 - np.exp(-seconds / 0.1)) * np.exp(-seconds / 1.5)


def driven(seconds):
    """For 2 s, and with a fast indicator."""
    return (1 - np.exp(-seconds.clip(0, 2) / 0.1)) * np.exp(-(seconds - 2).clip(0) / 0.05)


@pytest.mark.parametrize("hint", [None, "lit"])
@pytest.mark.parametrize("height", [0.7, 1.5])
@pytest.mark.parametrize("course", [burst, driven])
def test_a_response_of_all_the_tissue_is_no_step(course, height, hint):
    frames, correct = responding(course, height), MotionCorrector()
    registered = [correct(p, n, hint if 40 <= n < 70 else None) for n, p in enumerate(frames)]
    # While a pulse is known to be on, a rise that is nearly even may be its light.
    assert sum(each.flagged for each in registered) <= (15 if hint else 2)
    for n in 72, 99:
        assert registered[n].pixels.mean() == pytest.approx(frames[n].mean(), rel=0.03)


def test_a_long_darkness_does_not_count_as_lasting_light():
    frames, correct = film().frames[:380].copy(), MotionCorrector()
    dark = np.random.default_rng(0).normal(DARK, 5, frames.shape)
    frames[40:370], frames[370, :40] = dark[40:370], dark[370, :40]
    *_, last = (correct(pixels, n) for n, pixels in enumerate(frames))
    assert not last.flagged and last.hidden is None


def bordered(value, is_ragged):
    frames = np.pad(film().frames.astype(np.float32), [(0, 0), (0, 5), (20, 3)])
    frames[:, -5:] = frames[:, :, :20] = frames[:, :, -3:] = value
    if is_ragged:
        random = np.random.default_rng(0)
        for pixels in frames:
            depths = random.integers(0, 4, 2)
            pixels[: depths[0]] = pixels[: depths[0] + depths[1], 60:] = value
    return frames if np.isnan(value) else frames.astype(np.uint16)


@pytest.mark.parametrize(("value", "is_ragged"), [(0, False), (4095, False), (np.nan, True)])
def test_a_border_gives_no_cell_and_holds_no_frame_back(value, is_ragged):
    with pytest.warns(Notice, match="5 at the bottom, 20 columns on the left and 3") as told:
        activity, cells = analyse(bordered(value, is_ragged))
    assert len(told) == 1 and not any(a.flagged or a.hidden is not None for a in activity)
    ids = cells.ids[nearest(film().centres, cells.centres - (0, 20))]
    assert np.abs([each.dff[ids] for each in activity[STEP:]] - clean()).mean() < 0.02
    errors = [each.shift for each in activity] + film().shifts
    assert errors.std(0).max() < 0.12
    assert activity[-1].offset == pytest.approx(DARK, abs=20)


def test_a_wide_border_is_not_taken_for_bending():
    correct = MotionCorrector()
    with pytest.warns(Notice, match="70 columns on the left") as told:
        for pixels in film(200, 128, 12).frames:
            correct(pixels * (np.arange(128) >= 70))
    assert len(told) == 1


def test_rows_that_a_gate_cut_from_the_first_frame_are_not_lost():
    frames, correct = film().frames[:4].copy(), MotionCorrector()
    frames[0, :40] = DARK
    with pytest.warns(Notice, match="40 rows at the top"):
        _, second, *_, last = (correct(pixels) for pixels in frames)
    assert second.starts_over and last.inside is None and last.hidden is None


@simulated
def test_a_gpu_leaves_out_the_same_border():
    frames = np.pad(film(3, 40, 4, 7).frames[:, :18, :20], [(0, 0), (2, 0), (0, 3)])
    cpu, gpu = (ActivityExtractor(10, 7, device=device) for device in ("cpu", "cuda"))
    with pytest.warns(Notice, match="has a border"):
        for pixels in frames:
            assert gpu(pixels).shift == pytest.approx(cpu(pixels).shift, abs=1e-3)
    means = (each._path.on_host().motion._mean for each in (cpu, gpu))
    np.testing.assert_allclose(*means, atol=0.1)
