import numpy as np
import pytest
from calcium_kit import FPS, film, nearest
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor
from ranvier.operators.numba_tools import threads
from ranvier.pipeline import InputError
from ranvier.sources import VirtualTissue


def test_dendrites_are_tracked_but_not_reported():
    movie, extract = film(600, 128, 16, dendrites=10), ActivityExtractor(FPS)
    for pixels in movie.frames:
        extract(pixels)
    near = cdist(movie.centres, extract.cells.centres) < 3
    assert near.any(0).all() and near.any(1).sum() >= 14
    assert len(extract._learner.bins.learner.selection.components) > 16 + 10


def test_cells_are_found_in_bending_tissue_and_placed_in_the_raw_frame():
    tissue = VirtualTissue(96, 12, FPS, seed=1, warp=1.0)
    extract, misses, rigid_misses = ActivityExtractor(FPS, piecewise=True), [], []
    for index in range(400):
        activity = extract(tissue.next_frame())
        if index >= 380:
            y, x = tissue.centres.round().astype(int).T
            true = tissue.centres + tissue.displacement()[:, y, x].T
            rigid = (activity.centres - activity.shift)[extract.cells.ids]
            raw = rigid - activity.warp[extract.cells.ids]
            rows = nearest(true, raw)
            misses.append(raw[rows] - true)
            rigid_misses.append(rigid[rows] - true)
    assert np.std(misses, 0).mean() < np.std(rigid_misses, 0).mean() / 2


@pytest.mark.parametrize("piecewise", [False, True])
def test_threads_change_no_bit(monkeypatch, piecewise):
    monkeypatch.setattr(threads, "_PIXELS_A_THREAD", 500)
    results = []
    for count in (1, 3):
        monkeypatch.setattr(threads, "most", count)
        extract = ActivityExtractor(FPS, piecewise=piecewise)
        results.append([vars(extract(pixels)) for pixels in film().frames[:100]])
    assert len(results[0][-1]["dff"]) > 5 and threads._pool.cache_info().currsize
    np.testing.assert_equal(*results)


def test_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr("numba.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match="finds no GPU"):
        ActivityExtractor(FPS, device="cuda")
