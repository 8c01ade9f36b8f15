"""Stray light, gates and darkness are kept out, and what tissue does is not."""

import functools

import numpy as np
import pytest
from calcium_kit import FPS, film, nearest

from ranvier.operators.calcium import (
    ActivityExtractor,
    Demix,
    ExtractActivity,
    MotionCorrector,
    Trigger,
)
from ranvier.pipeline import Frame, InputError, Notice
from ranvier.pipeline.testing import drive
from ranvier.sources import VirtualMicroscope, VirtualTissue

SIZE, DARK, GAIN, PHOTONS = 96, 200, 20, 12
EVERYTHING = 0, SIZE


def spoil(pixels, rows, light, seed=0):
    """Add light, in units of the tissue's, to rows that may begin and end anywhere. None gates."""
    random, spoiled = np.random.default_rng(seed), pixels.astype(np.float32).ravel()
    part = spoiled[round(rows[0] * SIZE) : round(rows[1] * SIZE)]
    if light is None:
        part[:] = random.normal(DARK, 8, len(part))
    else:
        part += GAIN * random.poisson(light * PHOTONS, len(part))
    return spoiled.reshape(pixels.shape).clip(0, 65535).astype(np.uint16)


def register(frames, **options):
    correct = MotionCorrector(**options)
    return [correct(pixels, index) for index, pixels in enumerate(frames)]


def masked(registered):
    return [n for n, frame in enumerate(registered) if frame.flagged or frame.hidden is not None]


@pytest.mark.parametrize("piecewise", [False, True])
@pytest.mark.parametrize("light", [0.25, 2, 500, None])
@pytest.mark.parametrize("rows", [(30, 54), (20.4, 41.7), (0, 15.5), (50.5, 96), (70, 76)])
def test_a_band_is_hidden_and_neither_shows_nor_moves_the_frame(rows, light, piecewise):
    frames = list(film().frames[:70])
    clean = register(frames, piecewise=piecewise)
    frames[60:63] = [spoil(pixels, rows, light, n) for n, pixels in enumerate(frames[60:63])]
    registered = register(frames, piecewise=piecewise)
    assert masked(registered) == [60, 61, 62]
    for frame, truth in zip(registered[60:63], clean[60:63], strict=True):
        assert not frame.flagged and np.abs(np.subtract(frame.shift, truth.shift)).max() < 0.35
        assert frame.hidden.sum() <= rows[1] - rows[0] + 12
        assert np.abs((frame.pixels - truth.pixels).mean(1)).max() < 0.2 * GAIN * PHOTONS


@pytest.mark.parametrize("light", [0.3, 5, None])
def test_a_whole_frame_that_is_lit_or_dark_is_flagged(light):
    frames = list(film().frames[:70])
    frames[50:60] = [spoil(pixels, EVERYTHING, light, n) for n, pixels in enumerate(frames[50:60])]
    registered = register(frames)
    assert masked(registered) == [n for n, frame in enumerate(registered) if frame.flagged]
    assert masked(registered) == list(range(50, 60))


@pytest.mark.parametrize("light", [1, None])
@pytest.mark.parametrize("moves", [False, True])
def test_bands_on_most_frames_are_found_though_the_first_frame_has_one(light, moves):
    tops = np.random.default_rng(0).uniform(0, 70, 120) if moves else np.full(120, 30)
    frames = [
        pixels if n % 5 == 4 else spoil(pixels, (top, top + 20), light, n)
        for n, (pixels, top) in enumerate(zip(film().frames, tops, strict=False))
    ]
    registered = register(frames)
    assert masked(registered[10:]) == [n for n in range(110) if n % 5 != 4]
    assert np.abs([frame.shift for frame in registered] + film().shifts[:120])[10:].max() < 1.5


@pytest.mark.parametrize(("rows", "light"), [((30, 50), 2), ((30, 50), None), (EVERYTHING, 2)])
def test_artefacts_in_the_very_first_frames_stay_out_of_the_first_bin(rows, light):
    frames, bins = film().frames[:10], []
    for first in frames[:3], [spoil(pixels, rows, light) for pixels in frames[:3]]:
        with drive(Demix(FPS)) as demix:
            for frame in register([*first, *frames[3:]]):
                demix.feed(registered=frame)
            bins.append(demix.take("bins")[0])
    assert np.abs((bins[1] - bins[0]).mean(1))[4:-4].max() < 0.15 * GAIN * PHOTONS


@pytest.mark.parametrize("read_noise", [8, 80])
def test_frames_before_the_shutter_opens_are_flagged(read_noise):
    random = np.random.default_rng(0)
    frames = np.concatenate([np.full((40, SIZE, SIZE), DARK), film().frames[:30]])
    frames = (
        frames + random.normal(0, read_noise, frames.shape) + random.normal(0, 3, (70, SIZE, 1))
    )
    assert masked(register(frames)) == list(range(40))


@pytest.mark.parametrize(
    ("shape", "size"), [((SIZE, SIZE), 4), ((SIZE, SIZE), 20), ((1, SIZE), 20), ((SIZE, 1), 8)]
)
def test_dark_frames_are_flagged_in_spite_of_a_cameras_fixed_pattern(shape, size):
    random = np.random.default_rng(0)
    frames = np.concatenate([np.zeros((40, SIZE, SIZE)), film().frames[:100]])
    dark = [*range(40), *range(80, 120)]
    frames[dark] = random.normal(DARK, 8, (80, SIZE, SIZE))
    frames += random.normal(0, size, shape) + size * np.linspace(-1, 1, SIZE)[:, None] ** 2
    registered = register(frames)
    assert masked(registered) == dark
    shifts, clean = ([f.shift for f in each] for each in (registered[40:], register(frames[40:])))
    np.testing.assert_allclose(shifts, clean, atol=0.3)


def test_a_scene_too_dim_to_show_in_one_frame_is_not_darkness():
    random, photons = np.random.default_rng(0), (film().frames[:100] - float(DARK)).clip(0) / GAIN
    frames = DARK + GAIN * random.poisson(photons * 0.1 / PHOTONS).astype(np.float32)
    frames[80] = spoil(frames[80], EVERYTHING, 0.3)
    assert [n for n in masked(register(frames)) if n >= 25] == [80]


@pytest.mark.parametrize("counts_photons", [False, True])
@pytest.mark.parametrize("rows", [(0, 5), (91, 96), (40, 44)])
def test_a_thin_gated_band_is_hidden(rows, counts_photons):
    frames = list(film().frames[:62])
    frames[60] = spoil(frames[60], rows, None)
    if counts_photons:
        frames[60][slice(*rows)] = DARK
    assert masked(register(frames)) == [60]


def test_a_narrow_frame_may_move_far_and_be_lit():
    frames = [p[:, 32 + 11 * (n > 50) :][:, :32].copy() for n, p in enumerate(film().frames[:70])]
    frames[60][30:50] += 500
    assert not any(frame.flagged for frame in register(frames))


@pytest.mark.parametrize("rows", [(40, 41), (40.5, 42.5), (60, 63), (20.3, 24.6), (70, 76)])
def test_a_thin_and_faint_band_of_light_is_hidden(rows):
    frames = list(film().frames[:62])
    frames[60] = spoil(frames[60], rows, 0.45)
    registered = register(frames)
    assert masked(registered) == [60]
    assert registered[60].hidden[round(rows[0] + registered[60].shift[0])]


@pytest.mark.parametrize("cells", [12, 25])
def test_a_burst_of_every_cell_is_no_artefact(cells):
    tissue, frames = VirtualTissue(SIZE, cells, FPS, seed=3), []
    for n in range(100):
        if n in (50, 51, 80):
            tissue.stimulate([])
        frames.append(tissue.next_frame())
    assert masked(register(frames)) == []


@pytest.mark.filterwarnings("ignore:The tissue bends:ranvier.pipeline.Notice")
@pytest.mark.parametrize("extras", [{}, {"warp": 1.5, "dendrites": 30}])
def test_nothing_is_masked_in_a_clean_movie(extras):
    assert masked(register(film(**extras).frames)) == []


def test_light_that_stays_becomes_the_usual_with_a_notice():
    frames = [spoil(p, (30, 50), n >= 50, n) for n, p in enumerate(film().frames[:360])]
    with pytest.warns(Notice, match="up to frame 349. That now counts as their usual state"):
        assert masked(register(frames)) == list(range(50, 350))


@functools.cache
def analysed(light):
    """Three frames in every 20 have a band. The first have not, and so fix the cells' places."""
    extract, frames = ActivityExtractor(FPS), list(film().frames)
    for n in range(len(frames)):
        if light != 0 and n % 20 in (10, 11, 12):
            top = n // 20 * 29 % 72
            frames[n] = spoil(frames[n], (top, top + 24), light, n)
    activity = [extract(pixels, index) for index, pixels in enumerate(frames)]
    return activity, extract.cells.ids[nearest(film().centres, extract.cells.centres)]


@pytest.mark.parametrize("light", [2, None])
def test_hidden_cells_keep_their_values_while_the_others_are_measured(light):
    (activity, ids), (clean, clean_ids) = analysed(light), analysed(0)
    for n in range(300, 400):
        now, before = activity[n], activity[n - 1]
        assert not now.flagged and (now.hidden is not None) == (n % 20 in (10, 11, 12))
        hidden = np.isin(ids, [] if now.hidden is None else now.hidden)
        assert hidden.sum() <= 8 and not now.spikes[ids[hidden]].any()
        assert np.array_equal(now.dff[ids[hidden]], before.dff[ids[hidden]])
        assert np.array_equal(now.traces[ids[hidden]], before.traces[ids[hidden]])
        np.testing.assert_allclose(
            now.dff[ids[~hidden]], clean[n].dff[clean_ids[~hidden]], atol=0.1, rtol=0.1
        )


@pytest.mark.filterwarnings("ignore:.*(lit or blanked|were flagged):ranvier.pipeline.Notice")
@pytest.mark.parametrize(
    "rig",
    [
        {"light": 3, "pulse": 0.03},
        {"light": 3, "pulse": 0.2},
        {"light": 0.5, "pulse": 0.1},
        {"gated": True, "pulse": 0.1},
    ],
)
def test_a_loop_does_not_feed_on_its_own_light_and_sees_the_response(rig):
    tissue, extract = VirtualTissue(SIZE, 12, FPS, seed=1, **rig), ActivityExtractor(FPS)
    for n in range(300):
        extract(tissue.next_frame(), n)
    ids = extract.cells.ids[nearest(film().centres, extract.cells.centres)].tolist()
    target, *_, watched = np.argsort(film().spikes.sum(1))
    calcium, dff, stimuli = [], [], []
    with drive(Trigger(ids[watched], 0.2, 0.0, ids[target], fps=FPS)) as trigger:
        for n in range(300, 800):
            activity = extract(tissue.next_frame(), n)
            calcium.append(tissue.state.calcium[watched])
            dff.append(activity.dff[ids[target]])
            trigger.feed(activity=activity)
            for stimulus in trigger.take("stimuli"):
                assert target in tissue.stimulate(stimulus.targets)
                stimuli.append(n - 300)
    spikes = np.flatnonzero(np.diff(calcium, prepend=0) > 0)
    causes = [spikes[spikes <= n][-1] for n in stimuli]
    assert len(set(causes)) == len(stimuli) >= 5
    assert min(max(dff[n + 1 : n + 6]) for n in stimuli if n < 490) > 0.4


def test_many_frames_with_hidden_cells_are_told():
    with drive(ExtractActivity(FPS)) as driver:
        extract = ActivityExtractor(FPS)
        for pixels in film().frames[:200]:
            extract(pixels)
        driver.node.restore(extract._path)
        with pytest.warns(Notice, match="20 frames up to frame 219 had lit or blanked rows"):
            for n in range(200, 220):
                driver.feed(frames=Frame(spoil(film().frames[n], (20, 60), 2), n))


def test_the_virtual_light_falls_on_what_is_scanned_during_the_pulse():
    plain, lit = (VirtualTissue(64, 3, 10, light=light, pulse=0.05) for light in (0, 4))
    added, during = [], []
    for tissue in plain, lit:
        tissue.stimulate([(0, 0)])
    for _ in range(3):
        added.append(lit.next_frame() - plain.next_frame().astype(float))
        during.append(lit.lit_pixels())
    added, during = np.ravel(added), np.ravel(during)
    assert during.sum() == np.ptp(np.flatnonzero(during)) + 1 == 64 * 64 / 2
    assert added[during].mean() == pytest.approx(4 * GAIN * PHOTONS, rel=0.02)
    assert abs(added[~during].mean()) < 5
    for wrong in {"light": -1}, {"pulse": 0}:
        with pytest.raises(InputError, match=next(iter(wrong))):
            VirtualMicroscope(**wrong)
