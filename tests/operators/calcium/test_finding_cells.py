"""Faint cells are told from neurites, false cells do not pile up, and each cell has a quality."""

import numpy as np
import pytest
from calcium_kit import FPS, correlations, factorise, film, nearest
from scipy import ndimage, signal
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import Registered
from ranvier.operators.calcium.kernels.filters import resample
from ranvier.operators.calcium.nmf.bodies import fit_body
from ranvier.operators.calcium.nmf.component import Component
from ranvier.operators.calcium.nmf.online import BinLearner
from ranvier.operators.calcium.nmf.selection import CellSelection

Y, X = np.indices((24, 24)) - 11.5
R = np.hypot(Y, X)
RING = (R < 6) - 0.6 * (R < 3)


def fitted(shape, noise=0.3, resting=0 * R, seed=0):
    estimate = shape + np.random.default_rng(seed).normal(0, noise, shape.shape)
    return fit_body(np.float32(estimate), noise, np.float32(resting), 11.5, 11.5, 12)


def test_resampling_takes_the_means_of_squares():
    patch = np.arange(16, dtype=np.float32).reshape(4, 4)
    assert resample(patch, 1.5, 1.5, 2, 2).tolist() == [[2.5, 4.5], [10.5, 12.5]]
    assert resample(patch, 0, 2.5, 1, 1).tolist() == [[2.5]]
    assert resample(patch, 3.5, 3, 1, 1).tolist() == [[7.5]]


def test_a_body_is_found_where_it_lies():
    body = fitted(np.roll(RING, (1, -2), (0, 1)), 0.1)
    assert (body.y, body.x, 12 * body.radius) == pytest.approx((12.5, 9.5, 6), abs=1)
    assert body.nucleus > 0
    assert body.strength == pytest.approx(np.linalg.norm(RING - RING.mean()) / 0.1, rel=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_faint_bodies_are_told_from_neurites_and_glow(seed):
    for body in (RING, R < 5):
        assert fitted(body, seed=seed).likeness > 0
    crossing = (np.abs(Y) < 1.2) * 1.0 + (np.abs(X - Y) < 1.5)
    for other in (3 * (R < 2), np.abs(X + 0.3 * Y) < 1.5, crossing, 2 * np.exp(-(R**2) / 128)):
        assert fitted(other, seed=seed).likeness < -0.4


def test_a_ring_at_rest_speaks_for_a_cell_and_its_lack_not_against():
    plain = fitted(RING).likeness
    assert fitted(RING, resting=20 + 5 * RING).likeness > plain + 0.3
    assert fitted(RING, resting=20 - 5.0 * (np.abs(R - 5) < 2)).likeness == plain


def test_faint_cells_are_found_among_brighter_dendrites():
    movie, random = film(900, 128, 1, dendrites=20), np.random.default_rng(0)
    centres = np.array([(y, x) for y in (24, 50, 76, 102) for x in (24, 50, 76, 102)])
    spikes = random.random((len(centres), len(movie.frames))) < 0.15 / FPS
    calcium = signal.lfilter([1], [1, -np.exp(-2 / FPS)], spikes)
    rows, columns = np.indices((128, 128))
    frames = movie.frames.astype(np.float32)
    for t, (dy, dx) in enumerate(movie.shifts):
        for (y, x), level in zip(centres, calcium[:, t], strict=True):
            if level > 0.02:
                frames[t] += 50 * level * (np.hypot(rows - y - dy, columns - x - dx) < 6)
    cells, traces = factorise(frames)
    distances = cdist(centres, cells.centres)
    found = distances.min(1) < 3
    assert found.sum() >= 12 and len(cells.ids) <= found.sum() + 2
    got = traces[cells.ids[distances.argmin(1)[found]]]
    assert np.median(correlations(calcium[found], got)) > 0.6


def test_uneven_neuropil_does_not_add_up_to_cells_in_twenty_minutes():
    random, learner = np.random.default_rng(0), BinLearner(12, None, True)
    modes = ndimage.gaussian_filter(random.normal(size=(12, 96, 96)), (0, 14, 14))
    modes *= 0.6 / modes.std()
    rows, columns = np.indices((96, 96))
    cell = np.hypot(rows - 40, columns - 50) < 6
    for number in range(3600):
        glow = np.tensordot(random.normal(size=12), modes, 1)
        light = 100 + glow + 12 * (number % 300 == 30) * cell
        learner.learn(np.float32(light + 10 * random.standard_normal((96, 96))))
    nearest([(40, 50)], learner.learner.cells().centres)


@pytest.mark.parametrize(
    ("peak", "dips", "age", "stays"),
    [(7, 0, 100, True), (7, 200, 100, False), (7, 0, 5000, False), (25, 200, 5000, True)],
)
def test_a_faint_cell_must_outgrow_chance(peak, dips, age, stays):
    cell = Component.start(0, 0, np.float32(RING), 8, 1.0, 0)
    cell.evidence, cell.peak, cell.likeness = 400, peak, 1
    selection = CellSelection([cell])
    selection.judge([cell], 12, 0)
    assert cell.is_cell
    cell.dips = dips
    selection.judge([], 12, age)
    assert cell.is_cell == stays


def test_quality_tells_bright_from_faint_and_round_from_long():
    rows, columns = np.indices((64, 96))
    bright, faint, silent = (np.hypot(rows - 16, columns - x) < 6 for x in (16, 48, 80))
    long = np.hypot((rows - 46) / 4.6, (columns - 30) / 7.4) < 1
    movie = np.full((400, 64, 96), 25.0)
    for start, mask, size in ((70, bright, 15), (100, faint, 3), (130, long, 15)):
        movie[(np.arange(400) - start) % 100 < 5] += size * mask
    frames = np.random.default_rng(0).poisson(movie).astype(np.float32)
    cells, _ = factorise(
        frames, register=lambda pixels, n: Registered(pixels, (0, 0), 1, False, n), masks=silent
    )
    order = nearest([(16, 16), (16, 48), (46, 30), (16, 80)], cells.centres)
    snr, shape, sure = (part[order] for part in (cells.snr, cells.shape_score, cells.certainty))
    in_theory = np.array([15, 3]) * np.sqrt(5 * bright.sum() / 25)
    assert snr[:2] == pytest.approx(in_theory, rel=0.25) and snr[3] < 4
    assert 1 > shape[0] > shape[2] + 0.05 > 0.5
    assert sure[3] == 1 >= sure[0] > sure[1] > 0.5


@pytest.mark.parametrize(("x", "cells"), [(0, 1), (30, 0)])
def test_half_a_body_is_a_cell_only_where_the_border_cuts_it(x, cells):
    rows, columns = np.indices((64, 64))
    movie = np.full((300, 64, 64), 25.0)
    movie[np.arange(300) % 100 > 84] += (
        20 * (np.hypot(rows - 30, columns - x + 1) < 6.5) * (columns >= x)
    )
    frames = np.random.default_rng(0).poisson(movie).astype(np.float32)
    found, _ = factorise(frames, register=lambda pixels, n: Registered(pixels, (0, 0), 1, False, n))
    assert len(found.ids) == cells
