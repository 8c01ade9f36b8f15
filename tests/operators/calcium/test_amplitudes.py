"""ΔF/F has the true height, whatever the detector adds and however long a cell fires."""

import functools

import numpy as np
import pytest
from calcium_kit import FPS, film
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor, Demixer, Registered
from ranvier.pipeline import InputError, Notice
from ranvier.sources import VirtualTissue

OFFSET, GAIN = 200, 20  # the virtual microscope's


def noisy(frames, photons):
    """With more read noise, of that many photons, and an offset of 1000 more."""
    return frames + np.random.default_rng(0).normal(1000, GAIN * photons, frames.shape)


def analyse(frames, **options):
    extract = ActivityExtractor(FPS, **options)
    return extract, [extract(pixels) for pixels in frames]


def series(activities, name, ids):
    return np.transpose([getattr(activity, name)[ids] for activity in activities])


def true_and_found(extract, activities):
    """The calcium and the ΔF/F in the last third of the film, of the cells found by then."""
    movie, known = film(600, 128, 12), extract.cells.ids < len(activities[400].dff)
    true, found = np.nonzero(cdist(movie.centres, extract.cells.centres[known]) < 3)
    assert len(true) >= 8
    return movie.calcium[true, 400:], series(activities[400:], "dff", extract.cells.ids[found])


def heights(frames, **options):
    """The typical ΔF/F of one spike, and the offset."""
    extract, activities = analyse(frames, **options)
    pairs = zip(*true_and_found(extract, activities), strict=True)
    return np.median([np.polyfit(*pair, 1)[0] for pair in pairs]), activities[-1].offset


def test_read_noise_changes_neither_the_offset_nor_the_height_of_a_transient():
    frames = film(600, 128, 12).frames
    true, given = heights(frames, offset=OFFSET)
    tissue = VirtualTissue(128, 12, FPS, seed=1)
    shapes = tissue._footprints.toarray()
    body = np.square(shapes).sum(0) / shapes.sum(0)  # at rest it adds 6 photons to the 12 around
    expected = np.median(tissue._photons_per_spike * body / (12 + 6 * body))
    assert given == OFFSET and true == pytest.approx(expected, rel=0.15)
    assert heights(frames) == (pytest.approx(true, rel=0.05), pytest.approx(OFFSET, abs=15))
    # The variance alone would put this offset 320 counts too low, and halve the height.
    height, offset = heights(noisy(frames, 4))
    assert height == pytest.approx(true, rel=0.15) and offset == pytest.approx(1200, abs=50)


def test_an_offset_must_be_a_number():
    with pytest.raises(InputError, match="offset must be the pixel value of darkness"):
        ActivityExtractor(FPS, offset=np.nan)


@functools.cache
def steady_firing(decay=0.5):
    """Cell 0 fires from 20 s to 70 s. Cell 1 does throughout, but from 50 s to 56 s."""
    tissue, frames = VirtualTissue(64, 5, FPS, seed=2), []
    tissue._rates[:2] = 0
    for second in np.arange(80 * FPS) / FPS:
        if len(frames) % 3 == 0:
            tissue.state.evoked[:2] = 20 <= second < 70, not 50 <= second < 56
        frames.append(tissue.next_frame())
    distances = np.linalg.norm(np.indices((64, 64)).T - tissue.centres[:2, None, None], axis=3)
    return analyse(frames, masks=distances.transpose(0, 2, 1) < 6, decay=decay)[1]


def mean_of(name, cell, start, stop):
    return series(steady_firing()[start * FPS : stop * FPS], name, cell).mean()


def test_dff_holds_through_steady_firing_and_returns_to_rest():
    first = mean_of("dff", 0, 22, 25)
    assert first > 0.5 and mean_of("dff", 0, 65, 70) == pytest.approx(first, rel=0.15)
    assert abs(mean_of("dff", 0, 10, 20)) < 0.03 and abs(mean_of("dff", 0, 73, 80)) < 0.06


def test_steady_firing_does_not_sag_when_the_decay_and_so_the_bins_are_short():
    dff = series(steady_firing(0.1)[22 * FPS : 70 * FPS], "dff", 0)
    assert dff[-5 * FPS :].mean() == pytest.approx(dff[: 5 * FPS].mean(), rel=0.12)


def test_dff_goes_below_rest_by_the_light_that_is_lost_and_does_not_rebound():
    before, during = (mean_of("fluorescence", 1, *span) - OFFSET for span in [(45, 50), (53, 56)])
    assert during < 0.7 * before
    dip = mean_of("dff", 1, 53, 56) - mean_of("dff", 1, 45, 50)
    assert dip == pytest.approx(during / before - 1, rel=0.2)
    assert mean_of("dff", 1, 59, 70) == pytest.approx(mean_of("dff", 1, 45, 50), abs=0.04)
    assert series(steady_firing()[100:], "traces", 1).min() == 0


def test_a_dip_does_not_teach_the_neuropil_the_shape_of_the_cell():
    neuropil = series(steady_firing()[40 * FPS :], "neuropil", 1)
    before, after = np.diff(neuropil[: 10 * FPS]), np.diff(neuropil[-20 * FPS :])
    assert after.std() < 1.4 * before.std()


def test_the_neuropil_is_the_light_around_a_cell_and_leaves_out_its_activity():
    for span in (10, 20), (30, 60):
        assert mean_of("neuropil", 0, *span) == pytest.approx(OFFSET + 12 * GAIN, rel=0.12)
    assert mean_of("fluorescence", 0, 30, 60) > mean_of("fluorescence", 0, 10, 20) + 150


def test_rest_stays_at_zero_while_half_of_the_light_bleaches_away():
    movie = film(600, 128, 12)
    fading = 0.5 ** np.linspace(0, 1, 600)[:, None, None]
    extract, activities = analyse(OFFSET + fading * (movie.frames - 1.0 * OFFSET))
    calcium, dff = true_and_found(extract, activities)
    assert abs(np.median(dff[calcium < 0.05])) < 0.05


def photons(level, seed=0):
    """A still view with no cells, at that many photons a pixel."""
    random = np.random.default_rng(seed)
    scene = level * np.exp(0.4 * np.kron(random.normal(size=(8, 8)), np.ones((8, 8))))
    return OFFSET + GAIN * random.poisson(scene, (610, 64, 64))


@pytest.mark.parametrize(
    ("frames", "offset", "words"),
    [
        (lambda: photons(0.2), None, "too dim to trust"),
        (lambda: photons(10), 1000, "above the frames' mean"),
        (lambda: photons(10), 0, "given as 0, but the noise puts it at (19|20)"),
        (lambda: noisy(photons(10)[[0] * 610], 1), None, "does not tell the detector's offset"),
    ],
)
def test_light_that_cannot_be_trusted_raises_one_notice(frames, offset, words):
    with pytest.warns(Notice, match=words) as told:
        analyse(frames(), offset=offset, masks=np.pad(np.ones((8, 8)), 28))
    assert len(told) == 1


@pytest.mark.parametrize("offset", [None, OFFSET])
def test_two_photons_a_pixel_raise_no_notice(offset):
    assert analyse(photons(2), offset=offset)[1][-1].offset == pytest.approx(OFFSET, abs=4)


@pytest.mark.parametrize("width", [1, 4, 10, 48])
def test_a_border_of_zeros_does_not_count_as_darkness(width):
    frames = film(610, 96, 12).frames * (np.arange(96) >= width)
    slack = 20 if width < 48 else 40  # half of so small a view tells it less precisely
    with pytest.warns(Notice, match="has a border"):
        assert analyse(frames, piecewise=False)[1][-1].offset == pytest.approx(OFFSET, abs=slack)


def test_rows_that_were_filled_in_do_not_count_towards_the_offset():
    demixer, frames = Demixer(5), np.float32(photons(10))
    for index, pixels in enumerate(frames):
        hidden = np.roll(np.arange(64) < 24, 7 * index)
        pixels[hidden] = frames[-20:].mean(0)[hidden]
        demixer.bin(Registered(pixels, (0, 0), 1, False, index, hidden=hidden))
    assert demixer.light.measured == pytest.approx(OFFSET, abs=15)


@pytest.mark.parametrize(
    ("level", "gain", "read_noise", "offset", "words"),
    [
        (2, 20, 30, 30, "clipped at the lowest count"),
        (5, 20, 40, -60, "clipped at the lowest count"),
        (12, 0.1, 0, 5, r"under one count, .* taken as (4\.\d+|5),"),
        (3, 0.3, 0.1, 0, "under one count"),
    ],
)
def test_counts_that_hide_the_offset_raise_a_notice(level, gain, read_noise, offset, words):
    frames = offset + gain * (photons(level) - OFFSET) / GAIN
    frames += np.random.default_rng(1).normal(0, read_noise, frames.shape)
    with pytest.warns(Notice, match=words):
        analyse(np.uint16(frames.round().clip(0)), masks=np.pad(np.ones((8, 8)), 28))


def test_counted_photons_are_neither_clipped_nor_coarse():
    frames = np.uint8((photons(0.9) - OFFSET) / GAIN)
    assert (
        abs(analyse(frames, cell_diameter=12, masks=np.pad(np.ones((8, 8)), 28))[1][-1].offset)
        < 0.05
    )
