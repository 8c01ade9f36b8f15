"""Each kernel against plain NumPy or SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage, optimize

from ranvier.operators.calcium.kernels import background_kernels, filters, motion_kernels, patches
from ranvier.operators.calcium.kernels.frame_operations import FrameOps
from ranvier.operators.calcium.kernels.warp_kernels import field_at
from ranvier.operators.calcium.motion.template import tiles
from ranvier.operators.calcium.nmf import shapes
from ranvier.operators.calcium.nmf.background import Background
from ranvier.operators.calcium.nmf.component import baselines
from ranvier.operators.calcium.nmf.demixing import Demixing
from ranvier.operators.calcium.nmf.footprints import Footprints

SHAPE = 45, 70


@pytest.fixture
def random():
    return np.random.default_rng(0)


def images(random, count):
    return random.random((count, *SHAPE), np.float32)


def dense(corners, stack):
    full = np.zeros((len(stack), *SHAPE))
    for image, (y, x), patch in zip(full, corners, stack, strict=True):
        image[y : y + len(patch), x : x + len(patch)] = patch
    return full


def test_convolve_and_shrink(random):
    [image], taps = images(random, 1), filters.gaussian_taps(2)
    expected = ndimage.convolve(image, np.outer(taps, taps), mode="nearest")
    assert_allclose(filters.convolve(image, taps), expected, atol=1e-5)
    blocks = image[:44, :68].reshape(11, 4, 17, 4)
    assert_allclose(filters.shrink(image, 4), blocks.mean((1, 3)), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.uint16, ">i2"])
def test_level_and_noise(random, dtype):
    pixels = random.normal(700, 20, (400, 400)).round().astype(dtype)
    image, level, noise = FrameOps().take(pixels)
    assert np.array_equal(image, pixels) and (level, noise) == pytest.approx((700, 20), rel=0.02)


def test_one_infinite_pixel_in_any_row_spoils_the_noise(random):
    for row in range(100, 104):
        image = random.random((400, 400))
        image[row, 3] = np.inf
        assert np.isnan(FrameOps().take(image)[2])


@pytest.mark.parametrize("shift", [(0, 0), (5, -9), (-17, 1)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
@pytest.mark.parametrize("columns", [1, 5])
def test_correlate(random, shift, dtype, columns):
    image, pattern = images(random, 2)
    image = (9 * image).astype(dtype)
    padded = np.pad(image - 4.5, 20, constant_values=np.nan)
    offsets = [(20 + shift[0] + i, 20 + shift[1] + j) for i in (-1, 0, 1) for j in (-1, 0, 1)]
    products = np.array([padded[y:, x:][: SHAPE[0], : SHAPE[1]] * pattern for y, x in offsets])
    products[:, ~np.isfinite(products).all(0)] = 0
    boxes = tiles(SHAPE, 3, columns)
    boxes[:, 4:] = shift
    expected = [products[:, a:b, c:d].sum((1, 2)).reshape(3, 3) for a, b, c, d, *_ in boxes]
    assert_allclose(FrameOps().correlate(image, 4.5, pattern, boxes), expected, atol=2e-3)


def test_summits_give_a_bells_top_or_a_step_towards_it():
    y, x = np.mgrid[-1:2, -1:2]
    tops = [(0.3, -0.2), (0.9, 0.1), (-3, 3)]
    bells = np.float32([np.exp(-((y - a) ** 2 + (x - b) ** 2) / 8) for a, b in tops])
    found = motion_kernels.summits(bells)
    assert_allclose(found[:2, :2], tops[:2], atol=1e-4)
    assert found[:, 2:].tolist() == [[0, 0], [1, 0], [-1, 1]]


def scene(y, x):
    return (np.sin(y / 5) * np.cos(x / 7)).astype(np.float32)


@pytest.mark.parametrize("shift", [(0, 0), (0.5, -0.5), (7.25, -11.8), (-3, 20.5)])
@pytest.mark.parametrize("bend", [0, 0.7])
def test_warp_follows_a_field_and_is_resample_where_that_is_even(random, shift, bend):
    field = np.float32(np.reshape(shift, (2, 1, 1)) + bend * random.uniform(-1, 1, (2, 2, 3)))
    y, x = np.indices(SHAPE)
    centres = [(np.arange(n) + 0.5) * side / n - 0.5 for n, side in zip((2, 3), SHAPE, strict=True)]
    between = interpolate.RegularGridInterpolator(
        centres, field.transpose(1, 2, 0), "linear", 0, None
    )
    moves = between((y, x))
    places = np.float32(np.stack([y, x], 2).reshape(-1, 2))
    assert_allclose(field_at(field, places, *SHAPE), moves.reshape(-1, 2), atol=1e-5)
    out, even, fill = np.full((3, *SHAPE), [[[np.nan]], [[np.nan]], [[9]]], np.float32)
    FrameOps().warp(scene(y, x), field, fill, out)
    FrameOps().resample(scene(y, x), *shift, fill, even)
    y, x = y + moves[..., 0], x + moves[..., 1]
    inside = np.minimum(np.minimum(y, SHAPE[0] - 1 - y), np.minimum(x, SHAPE[1] - 1 - x))
    assert_allclose(out[inside >= 1], scene(y, x)[inside >= 1], atol=0.03)
    assert (out[inside < -0.7] == 9).all() and np.isfinite(out).all()
    assert np.allclose(out, even, atol=1e-5) == (not bend)


@pytest.mark.parametrize("shift", [(0, 0), (0.5, -0.5), (-0.6, 0.4), (7.25, -11.8), (-3, 20.5)])
def test_resample_moves_a_smooth_image_and_fills_the_rest(shift):
    y, x = np.indices(SHAPE)
    out, fill = np.empty(SHAPE, np.float32), np.full(SHAPE, 9, np.float32)
    FrameOps().resample(scene(y, x), *shift, fill, out)
    y, x = y + shift[0], x + shift[1]
    inside = np.minimum(np.minimum(y, SHAPE[0] - 1 - y), np.minimum(x, SHAPE[1] - 1 - x))
    assert_allclose(out[inside >= 1], scene(y, x)[inside >= 1], atol=1e-3)
    assert_allclose(out[inside > -0.5], scene(y, x)[inside > -0.5], atol=0.15)
    assert (out[inside < -0.5] == 9).all()


def test_knots(random):
    image, texture = images(random, 2)
    down, across = (background_kernels.tents(side, 12) for side in SHAPE)
    assert_allclose(down.sum(0), 1, atol=1e-6)
    knots = background_kernels.gather_knots(image, texture, down, across)
    assert_allclose(knots, down @ (image * texture) @ across.T, rtol=1e-5)
    spread = background_kernels.spread_knots(knots, down, across)
    assert_allclose(spread, down.T @ knots @ across, rtol=1e-5)


def test_patches_on_an_image_and_on_a_movie(random):
    movie, stack = images(random, 3), random.random((3, 12, 12), np.float32)
    corners, amounts = np.array([[0, 0], [33, 58], [5, 7]]), np.float32([2, 0, -1])
    full = dense(corners, stack)
    assert_allclose(
        patches.project_movie(movie, 5, 7, stack[2]), (full[2] * movie).sum((1, 2)), 1e-5
    )
    weighed = np.tensordot(amounts, movie, 1)[5:17, 7:19]
    assert_allclose(patches.weigh_movie(movie, 5, 7, 12, amounts), weighed, atol=1e-5)
    painted = movie.copy()
    patches.paint_movie(painted, 5, 7, stack[2], amounts)
    assert_allclose(painted, movie + amounts[:, None, None] * full[2], atol=1e-5)
    expected = movie[0] + np.tensordot(amounts, full, 1)
    patches.paint(movie[0], corners, stack, amounts)
    assert_allclose(movie[0], expected, atol=1e-5)


def test_demixing_solves_the_bounded_least_squares_problem(random, monkeypatch):
    image, resting, texture = images(random, 3)
    corners = np.array([[0, 0], [33, 58], [5, 7], [9, 12], [20, 30], [18, 36]])
    stack = random.random((6, 12, 12), np.float32) ** 4
    stack[2, :3] = stack[3, 7:] = 0
    background = Background(resting, texture, texture, 0.0, 1.0, 20)
    problem = Demixing.of(corners, stack, background, 1e-6)
    down, across = (background_kernels.tents(side, 20) for side in SHAPE)
    knots = np.einsum("iy,jx,yx->ijyx", down, across, texture).reshape(-1, *SHAPE)
    full = dense(corners, stack)
    design = np.concatenate([full, knots]).reshape(-1, image.size).T
    lowest = [0] * 6 + [-np.inf] * len(knots)
    expected = optimize.lsq_linear(design, (image - resting).ravel(), (lowest, np.inf), "bvls").x
    assert 0 < np.count_nonzero(expected[:6]) < 6
    free = np.linalg.lstsq(design, (image - resting).ravel())[0]
    assert_allclose(problem.solve(image), free, atol=1e-3)  # with no noise, every dip is plain
    monkeypatch.setattr(Demixing, "hold", np.inf)
    solution = problem.solve(image)
    assert_allclose(solution, expected, atol=1e-3)
    glow = np.tensordot(expected[6:], knots, 1)
    under = (full * glow).sum((1, 2)) / (full * full).sum((1, 2))
    rows, light = np.array([4, -1, 1]), np.arange(6, dtype=np.float32)
    table = Footprints(1, rows, None, light, problem)._demix(image)
    assert_allclose(table[:2, ::2], [expected[[4, 1]], (light + under)[[4, 1]]], atol=1e-3)
    assert np.isnan(table[:, 1]).all()
    _, _, below, _, neuropil = Footprints(1, np.arange(6), None, light, problem)._demix(image)
    left = design.T @ ((image - resting).ravel() - design @ expected)
    assert_allclose(below, left[:6] / (full * full).sum((1, 2)), atol=1e-3)
    around = resting[5:8, 7:19].mean()  # the rows that footprint 2 leaves empty
    assert below.min() < -0.01 and neuropil[2] == pytest.approx(around + under[2], abs=1e-3)
    overlap = (design.T @ design > 1e-9) & ~np.eye(len(expected), dtype=bool)
    for group in np.split(problem.order, problem.groups[1:-1]):
        assert not overlap[np.ix_(group, group)].any()


def test_one_photon_knots_are_tied_to_their_neighbours(random):
    image, resting, texture = images(random, 3)
    # As wide as a mask may be, so that whole knots lie under it.
    corners, stack = np.array([[0, 0], [15, 40], [9, 12]]), random.random((3, 28, 28), np.float32)
    background = Background(resting, texture, texture, 0.0, 1.0, 8, one_photon=True)
    down, across = (background_kernels.tents(side, 8) for side in SHAPE)
    knots = np.einsum("iy,jx,yx->ijyx", down, across, texture).reshape(-1, image.size)
    grid = np.eye(3 + len(knots))[3:].reshape(len(down), len(across), -1)
    ties = np.vstack([np.diff(grid, axis=axis).reshape(-1, grid.shape[2]) for axis in (0, 1)])
    design = np.vstack([dense(corners, stack).reshape(3, -1), knots]).T
    design = np.vstack([design, np.sqrt(background.stiffness) * ties])
    expected = np.linalg.lstsq(design, np.r_[(image - resting).ravel(), np.zeros(len(ties))])[0]
    assert background.stiffness > 1
    assert_allclose(Demixing.of(corners, stack, background, 1e-6).solve(image), expected, atol=1e-3)


def test_a_shape_keeps_its_own_island_and_is_measured_as_an_ellipse():
    y, x = np.indices((32, 32))
    ellipse = (np.hypot((y - 12) / 5, (x - 14) / 9) <= 1).astype(np.float32)
    both = ellipse + 5 * (np.hypot(y - 27, x - 27) < 3).astype(np.float32)
    assert_allclose(shapes.keep_connected(both, both, ellipse, 0.25, 0), ellipse)
    assert shapes.measure(ellipse) == pytest.approx((12, 14, 18, 10, 1), rel=0.04)


def test_baselines_find_an_offset_under_transients_but_not_in_steady_activity(random):
    noise = random.normal(0, 1, 48).astype(np.float32)
    offset = noise - 5 + np.float32(30) * (np.arange(48) % 6 == 0)
    assert_allclose(baselines(offset, 47, 1), -5, atol=0.7)
    assert not baselines(noise, 47, 1).any()
    assert not baselines(noise + 10 + 4 * (np.arange(48, dtype=np.float32) % 8), 47, 1).any()
