import numpy as np
import pytest
from calcium_kit import film
from scipy import ndimage

from ranvier.operators.calcium import Bending, MotionCorrector
from ranvier.operators.calcium.kernels.warp_kernels import field_at
from ranvier.operators.calcium.motion.scan_offset import ScanOffset
from ranvier.pipeline import InputError, Notice
from ranvier.sources import VirtualTissue


def register(frames):
    correct = MotionCorrector()
    return [correct(pixels) for pixels in frames]


def errors(registered, true_shifts):
    error = np.array([frame.shift for frame in registered]) + true_shifts
    return np.hypot(*(error - np.median(error, axis=0)).T)


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda f: f / 1e4, lambda f: f.astype(">i2") - 900]
)
def test_it_follows_motion_to_a_fraction_of_a_pixel_at_any_gain(convert):
    registered = register(convert(film().frames))
    assert np.sqrt(np.mean(errors(registered, film().shifts) ** 2)) < 0.12
    assert all(f.confidence > 0.7 and np.isfinite(f.pixels).all() for f in registered)


@pytest.mark.parametrize("jump", [(30, 0), (-21, 21), (30, -30)])
def test_it_recovers_from_a_jump_in_the_same_frame_and_returns(jump):
    movie = film(60, 160, 30)
    offsets = np.array([(0, 0)] * 30 + [jump] * 15 + [(0, 0)] * 15)
    frames = [
        f[32 - y :, 32 - x :][:96, :96] for f, (y, x) in zip(movie.frames, offsets, strict=True)
    ]
    registered = register(frames)
    assert errors(registered, movie.shifts + offsets).max() < 0.5
    assert not any(frame.flagged for frame in registered)


@pytest.mark.parametrize("fault", ["nan", "one inf", "zeros", "saturated", "dark noise"])
def test_a_bad_frame_is_flagged_and_changes_nothing_after_it(fault):
    frames = list(film().frames[:60].astype(np.float32))
    bad = {
        "nan": frames[0] * np.nan,
        "one inf": np.where(np.arange(96 * 96).reshape(96, 96) == 500, np.inf, frames[0]),
        "zeros": frames[0] * 0,
        "saturated": frames[0] * 0 + 65535,
        "dark noise": np.random.default_rng(0).normal(200, 8, (96, 96)),
    }[fault]
    disturbed = register([*frames[:40], bad, *frames[40:]])
    flagged = disturbed.pop(40)
    assert flagged.flagged and flagged.confidence == 0 and np.isfinite(flagged.pixels).all()
    assert [f.shift for f in disturbed] == [f.shift for f in register(frames)]


def test_confidence_falls_with_the_match():
    frames = film().frames[:41].astype(np.float32)
    frames[40, :60] = np.random.default_rng(0).permutation(frames[40, :60].ravel()).reshape(60, -1)
    *_, clean, spoiled = register(frames)
    assert 0 < spoiled.confidence < 0.6 < clean.confidence


def test_frames_before_the_shutter_opens_do_not_become_the_template():
    dark = np.random.default_rng(0).normal(200, 8, (40, 96, 96))
    registered = register([*dark, *film().frames[:50]])[40:]
    assert errors(registered, film().shifts[:50]).max() < 0.5


def test_wrong_shapes_are_refused():
    correct = MotionCorrector()
    for shape in [(96, 96, 3), (8, 96)]:
        with pytest.raises(InputError, match="2-D and at least 16"):
            correct(np.ones(shape))
    correct(film().frames[0])
    with pytest.raises(InputError, match=r"changed size from \(96, 96\) to \(64, 96\)"):
        correct(film().frames[1, :64])


def residual_motion(warp, noise=0, size=96, frames=150, piecewise=True):
    """RMS pixels that the scene still moves by, after rigid and after piecewise correction."""
    tissue = VirtualTissue(size, 12, 30, seed=2, warp=warp, dendrites=3)
    places = np.ascontiguousarray(np.mgrid[4:size:8, 4:size:8].reshape(2, -1).T, np.float32)
    correctors, left = [MotionCorrector(piecewise=each) for each in (False, piecewise)], []
    for _ in range(frames):
        pixels, moved = tissue.next_frame(), tissue.displacement()
        pixels = pixels + np.random.default_rng(len(left)).normal(0, noise, pixels.shape)
        for frame in (correct(pixels) for correct in correctors):
            field = np.zeros((2, 1, 1), np.float32) if frame.warp is None else frame.warp
            correction = frame.shift + field_at(field, places, size, size)
            y, x = (places - correction).round().clip(0, size - 1).astype(int).T
            left.append(correction + moved[:, y, x].T)
    return np.sqrt(np.reshape(left, (frames, 2, -1, 2)).var(0).sum(2).mean(1))


def test_piecewise_correction_halves_a_warp_and_leaves_a_rigid_movie_alone():
    rigid, piecewise = residual_motion(1.0)
    assert piecewise < rigid / 2 and rigid > 1
    for noise in 0, 400:
        rigid, piecewise = residual_motion(0.0, noise)
        assert piecewise < 1.05 * rigid


def test_shapes_of_bending_that_recur_are_followed_far_better_than_one_tile_is():
    random, bending = np.random.default_rng(0), Bending.of((128, 128), 12)
    shapes = ndimage.gaussian_filter(random.normal(size=(3, 2, 6, 6)), (0, 0, 1, 1))
    shapes -= shapes.mean((2, 3), keepdims=True)
    fields = np.tensordot(random.normal(0, 0.6 / shapes.std(), (400, 3)), shapes, 1)
    left = []
    for field in fields:
        shifts = np.float32(field.reshape(2, -1).T + random.normal(0, 0.3, (36, 2)))
        bending.follow(shifts, np.full(36, 10, np.float32), np.full(36, 0.3, np.float32))
        left.append(bending.field - field)
    assert np.std(left[200:]) < 0.12


@pytest.mark.parametrize("shape", [(16, 16), (17, 200), (96, 45)])
def test_piecewise_correction_takes_any_shape_and_a_view_with_nothing_in_it(shape):
    correct = MotionCorrector(piecewise=True)
    for pixels in np.random.default_rng(0).normal(200, 8, (20, *shape)):
        frame = correct(pixels)
        assert np.isfinite(frame.pixels).all() and np.abs(frame.warp).max() < 1


def test_a_large_clear_frame_is_placed_by_some_of_its_rows():
    random, correct = np.random.default_rng(0), MotionCorrector()
    scene = 1000 + 3000 * ndimage.gaussian_filter(random.normal(size=(720, 140)), 1.5)
    shifts = random.integers(-2, 3, (40, 2))
    frames = [np.roll(scene, shift, (0, 1)) + random.normal(0, 50, scene.shape) for shift in shifts]
    registered = [correct(pixels) for pixels in frames]
    assert len(correct._template.chosen) <= 11 and errors(registered, shifts).max() < 0.05
    assert min(frame.confidence for frame in registered) > 0.8
    assert correct(random.normal(1000, 50, scene.shape)).flagged


def test_bending_is_corrected_unasked():
    with pytest.warns(Notice, match=r"bends by about \d\.\d pixels"):
        rigid, unasked = residual_motion(1.0, piecewise=None)
    assert unasked < 0.6 * rigid


def test_bending_that_begins_late_is_found_and_rigid_tissue_is_left_alone():
    still, bending = (film(300, dendrites=10, warp=warp).frames for warp in (0.0, 1.0))
    correct = MotionCorrector()
    assert all(correct(pixels).warp is None for pixels in still)
    with pytest.warns(Notice, match="The tissue bends"):
        *_, last = (correct(pixels) for pixels in [*bending, *bending])
    assert last.warp.any()


@pytest.mark.parametrize("offset", [2, -3, 8])
def test_the_offset_of_a_bidirectional_scan_is_undone(offset):
    straight = film().frames[:40]
    combed = straight.copy()
    combed[:, 1::2] = np.roll(straight[:, 1::2], offset - offset // 2, 2)
    combed[:, ::2] = np.roll(straight[:, ::2], -(offset // 2), 2)
    side = "right" if offset > 0 else "left"
    with pytest.warns(Notice, match=f"odd rows lie {abs(offset)} pixels to the {side}"):
        last = register(combed)[-1]
    moved = ndimage.shift(straight[-1].astype(float), last.shift)
    inner = np.s_[12:-12, 12:-12]
    assert np.corrcoef(last.pixels[inner].ravel(), moved[inner].ravel())[0, 1] > 0.98


def test_slanting_tissue_is_not_taken_for_such_an_offset():
    y, x = np.mgrid[:64, :96]
    frames = np.random.default_rng(0).poisson(50 + 30 * np.sin((x - 2 * y) / 6), (20, 64, 96))
    scan = ScanOffset()
    assert all(scan(pixels) is pixels for pixels in frames)
