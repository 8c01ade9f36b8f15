"""The background model of one-photon movies, and how it is chosen."""

import functools

import numpy as np
import one_photon_tissue
import pytest
from calcium_kit import correlations, factorise, film
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor, MotionCorrector
from ranvier.operators.calcium.kernels.optics import is_one_photon
from ranvier.operators.calcium.nmf.background import Background
from ranvier.operators.calcium.nmf.demixing import Demixing
from ranvier.operators.calcium.nmf.offset import estimate_offset
from ranvier.pipeline import Notice

DIAMETER = 10


@functools.cache
def tissue():
    settings = one_photon_tissue.Settings(
        size=80, frames=560, density=0.5, rate=0.15, swell=0.006, surge=0.005, vessels=1
    )
    return one_photon_tissue.simulate(settings, seed=3)


@functools.cache
def analysed(one_photon):
    """The cells, and for each true one that was found: its number, its row, its trace and ΔF/F."""
    truth = tissue()
    extract = ActivityExtractor(10, DIAMETER, offset=truth.offset, one_photon=one_photon)
    activities = [extract(pixels, index) for index, pixels in enumerate(truth.movie)]
    cells = extract.cells
    signals = np.full((2, cells.ids.max() + 50, len(activities)), np.nan)
    for index, activity in enumerate(activities):
        signals[:, : len(activity.traces), index] = activity.traces, activity.dff
    distances = cdist(truth.centres, cells.centres)
    rows = distances.argmin(1)
    is_followed = np.isfinite(signals[0, cells.ids[rows]]).sum(1) > 150
    found = np.flatnonzero((distances.min(1) < 3) & is_followed)
    return cells, found, rows[found], *signals[:, cells.ids[rows[found]]]


def binned(frames, size=3):
    return np.float32(frames[: 12 * size]).reshape(12, size, *frames.shape[1:]).mean(1)


def chosen(bins, diameter):
    return is_one_photon(bins, diameter, estimate_offset(bins))


def through_a_lens(bins):
    wide = np.pad(bins, [(0, 0), (30, 30), (30, 30)], "edge")
    radius = np.hypot(*(np.indices(wide.shape[1:]) - wide.shape[1] / 2))
    return np.float32(wide / (1 + np.exp((radius - 0.48 * bins.shape[1]) / 2)))


@pytest.mark.parametrize("seed", range(200, 208))
def test_one_photon_movies_are_told(seed):
    movie = one_photon_tissue.varied(seed, size=96, frames=36, fps=10)
    bins, diameter = binned(movie.movie), movie.settings.diameter
    assert chosen(bins, diameter) and chosen(bins + 32768, diameter)
    assert chosen(through_a_lens(bins), diameter)


@pytest.mark.parametrize("extras", [{}, {"cells": 1}, {"warp": 1.5, "dendrites": 10}])
def test_two_photon_movies_are_not_taken_for_them(extras):
    frames, random = film(60, **extras).frames, np.random.default_rng(0)
    bins = binned(frames, 5)
    light = np.maximum(bins.mean(0) - estimate_offset(bins), 0)
    light /= light.mean()
    glowing = light * random.uniform(0.8, 1.2, (12, 1, 1))
    for each in bins, random.poisson(0.3 * glowing), random.poisson(3000 * glowing), glowing:
        assert not chosen(np.float32(each), 12)
        assert not chosen(np.float32(each + 20 * each.mean()), 12)
        assert not chosen(through_a_lens(np.float32(each)), 12)


def test_only_a_choice_of_one_photon_raises_a_notice():
    def run(frames, **options):
        extract = ActivityExtractor(10, DIAMETER, **options)
        for pixels in frames[:60]:
            extract(pixels)
        return extract.cells.one_photon

    with pytest.warns(Notice, match="taken for a one-photon movie") as caught:
        assert run(tissue().movie) is True
    assert len(caught) == 1
    assert run(tissue().movie, one_photon=False) is False
    assert run(film().frames) is False and run(film().frames, one_photon=True) is True


def test_more_cells_are_found_and_their_traces_carry_less_background():
    scores = []
    for one_photon in True, False:
        _, found, _, traces, _ = analysed(one_photon)
        scores.append((len(found), np.median(correlations(tissue().traces[found], traces))))
    (count, r), (other_count, other_r) = scores
    assert count > 0.7 * len(tissue().centres) and count > other_count
    assert r > 0.85 and r > other_r + 0.03


def test_footprints_keep_their_shape_and_size():
    cells, found, rows, _, _ = analysed(True)
    likeness, widths = [], []
    for true, patch, (y, x) in zip(
        tissue().footprints[found], cells.patches[rows], cells.corners[rows], strict=True
    ):
        under = true[y : y + len(patch), x : x + len(patch)]
        likeness.append((under * patch).sum() / np.linalg.norm(true) / np.linalg.norm(patch))
        widths.append(patch.sum() / np.linalg.norm(patch) / (true.sum() / np.linalg.norm(true)))
    assert cells.patches.min() == 0 and np.median(likeness) > 0.96
    assert np.median(widths) == pytest.approx(1, abs=0.12)


def test_dff_is_the_cells_change_over_all_the_light_on_it():
    truth, (_, found, _, _, dff) = tissue(), analysed(True)
    light, slopes = truth.movie.mean(0) - truth.offset, []
    for footprint, trace, got in zip(
        truth.footprints[found], truth.traces[found], dff, strict=True
    ):
        true, known = trace * (footprint**2).sum() / (footprint * light).sum(), np.isfinite(got)
        if true[known].max() > 0.01:
            slopes.append(np.polyfit(true[known], got[known], 1)[0])
    assert np.median(slopes) == pytest.approx(1, abs=0.15)


def test_a_surge_far_larger_than_any_transient_leaves_the_amounts_alone():
    truth = tissue()
    background = Background.of(binned(truth.movie) - truth.offset, DIAMETER, one_photon=True)
    corners = np.clip(np.round(truth.centres - 10), 0, 60).astype(np.int64)
    patches = [
        f[y : y + 20, x : x + 20] for f, (y, x) in zip(truth.footprints, corners, strict=True)
    ]
    problem = Demixing.of(corners, np.array(patches), background, 1.0)
    surge = np.linspace(1.1, 1.3, 80, dtype=np.float32)
    amounts = problem.solve(background.resting * surge)[: len(patches)]
    assert np.median(abs(amounts)) < 0.02 * np.median(truth.traces.max(1))


def test_a_two_photon_movie_that_is_said_to_be_one_photon_keeps_its_cells():
    truth = film()
    cells, _ = factorise(truth.frames, one_photon=True)
    assert np.mean(cdist(truth.centres, cells.centres).min(1) < 3) > 0.8


def test_motion_follows_the_tissue_and_not_the_lens_or_the_cameras_pattern():
    settings = one_photon_tissue.Settings(size=96, frames=100, vessels=0, motion=1.2, vignette=0.7)
    truth, correct = one_photon_tissue.simulate(settings, seed=3), MotionCorrector(DIAMETER)
    errors = np.array([correct(pixels).shift for pixels in truth.movie]) + truth.shifts
    assert np.sqrt(errors[30:].var(0).sum()) < 0.4
