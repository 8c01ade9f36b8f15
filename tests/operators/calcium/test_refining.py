import dataclasses
import tracemalloc

import numpy as np
import one_photon_tissue
import pytest
from calcium_kit import FPS, correlations, film
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor, refine_activity
from ranvier.operators.calcium.refining import passes
from ranvier.pipeline import InputError
from ranvier.sinks.calcium.silent import chosen, joined, with_silent
from ranvier.sources import VirtualTissue

pytestmark = pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")


def run(frames, **options):
    extract = ActivityExtractor(FPS, 12, **options)
    live = [extract(pixels, index) for index, pixels in enumerate(frames)]
    cells = extract.cells
    return live, chosen(cells, cells.ids < len(live[-1].dff))


def refine(frames, live, cells, **options):
    return list(refine_activity(lambda: zip(frames, live, strict=True), cells, FPS, **options))


def table(activities, ids, name="dff"):
    values = np.full((len(ids), len(activities)), np.nan, np.float32)
    for frame, activity in enumerate(activities):
        known = ids < len(activity.dff)
        values[known, frame] = getattr(activity, name)[ids[known]]
    return values


def true_calcium(movie, cells):
    """With the ids of the found cells that are true ones."""
    distances = cdist(cells.centres, movie.centres)
    is_true = distances.min(1) < 4
    return movie.calcium[distances.argmin(1)[is_true]], cells.ids[is_true]


@pytest.fixture(scope="module")
def small():
    movie = film(240, 64, 6)
    return movie, *run(movie.frames)


@pytest.mark.parametrize("extras", [{"dendrites": 20}, {"warp": 1.5}])
def test_traces_are_as_good_as_the_live_ones_among_dendrites_and_bending(extras):
    movie = film(450, 80, 12, seed=21, **extras)
    live, cells = run(movie.frames)
    true, ids = true_calcium(movie, cells)
    before, after = table(live, ids), table(refine(movie.frames, live, cells), ids)
    then, now = correlations(true, before), correlations(true, after + 0 * before)
    assert len(ids) >= 6 and now.mean() > then.mean() - 0.005
    assert np.median(correlations(true, after)) > 0.9
    # Also in the first frames, which the live run had not yet seen to bend.
    fits = [
        np.polyval(np.polyfit(calcium, dff, 1), calcium)
        for calcium, dff in zip(true, after, strict=True)
    ]
    errors = after - fits
    assert errors[:, :12].std() < 1.6 * errors.std()


def test_the_many_faint_sources_of_a_one_photon_movie_do_not_spoil_the_traces():
    settings = {"size": 64, "frames": 900, "fps": 10, "decay": 0.45, "diameter": 8, "motion": 0}
    tissue, extract = one_photon_tissue.varied(9101, **settings), ActivityExtractor(10, 8, 0.45)
    live, cells = [extract(pixels, n) for n, pixels in enumerate(tissue.movie)], extract.cells
    refined = [*refine_activity(lambda: zip(tissue.movie, live, strict=True), cells, 10, 0.45)]
    distances = cdist(cells.centres, tissue.centres)
    is_true = (distances.min(1) < 3) & (cells.ids < len(live[-100].dff))
    true, ids = tissue.traces[distances.argmin(1)[is_true]], cells.ids[is_true]
    before, after = table(live, ids, "traces"), table(refined, ids, "traces")
    then, now = correlations(true, before), correlations(true, after + 0 * before)
    assert len(ids) >= 20 and now.mean() > then.mean() - 0.04
    rest_then, rest_now = (np.nanmedian(each[:, -300:], 1).mean() for each in (before, after))
    assert rest_now < 2.7 * rest_then  # the level between transients creeps up in both


def test_a_bidirectional_scan_a_dark_start_and_lit_rows_stay_out_of_the_traces():
    movie, random = film(), np.random.default_rng(0)
    frames = movie.frames.copy()
    frames[:, 1::2] = np.roll(frames[:, 1::2], 4, 2)
    frames[:20] = random.normal(200, 8, frames[:20].shape)
    frames[[50, 200], 20:60] += 1500
    live, cells = run(frames)
    refined = refine(frames, live, cells)
    moved = movie._replace(centres=movie.centres + movie.shifts[20] + (0, 2))
    true, ids = true_calcium(moved, cells)
    dff = table(refined, ids)
    assert [each.flagged for each in refined[:21]] == [True] * 20 + [False]
    assert np.isfinite(dff).all() and np.median(correlations(true[:, 20:], dff[:, 20:])) > 0.9
    lit = np.abs(cells.centres[np.isin(cells.ids, ids), 0] - 40) < 15
    assert lit.any() and np.isin(ids[lit], refined[50].hidden).all()  # no cell was known then
    assert (dff[lit, 50] == dff[lit, 49]).all()


def test_a_border_of_nan_and_a_step_in_the_light_are_mended_as_they_were_live():
    movie = film()
    frames = np.float32(movie.frames)
    frames[250:] = 200 + 1.6 * (frames[250:] - 200)
    frames[:, :, :4] = np.nan
    live, cells = run(frames)
    true, ids = true_calcium(movie, cells)
    dff = table(refine(frames, live, cells), ids)
    assert np.isfinite(dff).all() and np.median(correlations(true, dff)) > 0.9


def test_a_silent_cell_has_its_trace_and_a_merged_one_the_survivors(small):
    movie, live, cells = small
    first, last, new = cells.ids[0], cells.ids[-1], 40
    plain = refine(movie.frames, live, dataclasses.replace(cells, silent_ids=None))
    twin = dataclasses.replace(chosen(cells, cells.ids == first), ids=np.array([new]))
    active = joined(chosen(cells, cells.ids != last), twin)
    mixed = with_silent(active, chosen(cells, cells.ids == last))
    refined = refine(movie.frames, live, mixed, retired=[new])
    expected = table(plain, np.array([first, last, first]))
    np.testing.assert_allclose(table(refined, np.array([first, last, new])), expected, atol=1e-3)


def test_a_given_offset_sets_the_scale(small):
    movie, live, cells = small
    peaks = [table(refine(movie.frames, live, cells, offset=n), cells.ids).max() for n in (0, 200)]
    assert 1.3 < peaks[1] / peaks[0] < 2


def test_a_trial_with_the_same_spikes_and_motion_is_refused(small):
    _, live, cells = small
    tissue = VirtualTissue(64, 6, FPS, 12, seed=1)
    tissue._neuropil *= 1.02  # which draws other photons
    frames = [tissue.next_frame() for _ in live]
    with pytest.raises(InputError, match="do not give the live run's traces"):
        refine(frames, live, cells)


def test_memory_does_not_grow_with_the_movie(small, monkeypatch):
    movie, live, cells = small
    monkeypatch.setattr(passes, "_PRELUDE", 4)
    monkeypatch.setattr(passes, "_OPENING_BYTES", 0)

    def peak(repeats):
        def pairs():
            for _ in range(repeats):
                yield from zip(map(np.copy, movie.frames), live, strict=True)

        tracemalloc.start()
        try:
            assert sum(1 for _ in refine_activity(pairs, cells, FPS)) == repeats * len(live)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3) < 1.1 * peak(1)
