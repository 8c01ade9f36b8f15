"""Estimating the cell diameter, and checking one that is given."""

import pickle
import warnings

import numpy as np
import one_photon_tissue
import pytest
import two_photon_tissue
from anatomy_kit import scene
from scipy.spatial.distance import cdist

from ranvier.apps.calcium import add_calcium
from ranvier.operators.calcium import ActivityExtractor, BinLearner, LearnCells
from ranvier.pipeline import Frame, Graph, Items, Notice, launch
from ranvier.pipeline.testing import drive
from ranvier.sinks import read_results
from ranvier.sources import VirtualTissue


def learn(bins, diameter=None, masks=None, one_photon=False):
    """The learner, the `Cells` of each update by the number of bins, and the notices."""
    learner, history = BinLearner(diameter, masks, True, one_photon), {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for count, image in enumerate(bins, 1):
            if footprints := learner.learn(image):
                history[count] = learner.learner.cells()
                assert len(footprints._rows) == learner.ids_given
    return history, [str(each.message) for each in caught]


def last(history):
    return history[max(history)]


def found(tissue, cells):
    return (cdist(tissue.centres, cells.centres).min(1) < 0.4 * tissue.diameter).sum()


@pytest.mark.parametrize("shown", [1, 0])
@pytest.mark.parametrize("diameter", [4.5, 8, 18, 36])
def test_cells_of_any_size_are_measured_among_dendrites_and_puncta(diameter, shown):
    tissue = scene(1, diameter, max(round(5.5 * diameter), 80), density=0.25, shown=shown)
    history, notices = learn(tissue.bins(18, amplitude=0.8))
    cells = last(history)
    assert cells.cell_diameter == pytest.approx(diameter, rel=0.25)
    assert len(notices) == 1 and f"estimated to be {cells.cell_diameter:g} pixels" in notices[0]


def test_many_puncta_do_not_outvote_a_few_cells_that_show_only_when_they_fire():
    bins = two_photon_tissue.prepare(92_019, 120, 11).bins[:30]
    history, notices = learn(bins)
    assert last(history).cell_diameter == pytest.approx(bins.shape[1] / 11, rel=0.2)
    assert "taken for puncta" in notices[0]


def test_puncta_alone_give_no_size():
    history, [text] = learn(scene(8, 20, 120, density=0, clutter=5).bins(30, others=1.5))
    assert last(history).cell_diameter == 12
    assert "assumed" in text and "taken for puncta" in text


@pytest.mark.parametrize(
    ("seed", "settings"),
    [
        (22, {"diameter": 7}),
        (32, {}),
        (23, {"flow": 0.3, "vessels": 4, "rate": 0.15, "photons": 3e6}),
    ],
    ids=["as small as puncta", "among blobs of haze", "beside flowing blood"],
)
def test_one_photon_cells_are_measured(seed, settings):
    settings = one_photon_tissue.Settings(frames=90, **settings)
    bins = one_photon_tissue.simulate(settings, seed).movie.reshape(-1, 3, 128, 128).mean(1)
    history, _ = learn(bins, one_photon=None)
    assert last(history).cell_diameter == pytest.approx(settings.diameter, rel=0.15)


def test_a_movie_without_noise_is_measured():
    y, x = np.indices((64, 64))
    flash = np.isin(np.arange(30), (20, 21))[:, None, None] * (np.hypot(y - 30, x - 30) < 9)
    history, notices = learn(100 + 10 * np.sin(y / 3) + 50 * flash)
    assert last(history).cell_diameter == pytest.approx(18, rel=0.2) and len(notices) == 1


def test_cells_that_never_fire_are_measured_at_rest():
    history, notices = learn(scene(2, 20, 160, 0.3).bins(12, amplitude=0))
    assert history[12].cell_diameter == pytest.approx(20, rel=0.15)
    assert len(notices) == 1


def test_bins_that_waited_for_the_estimate_are_learned_all_the_same():
    tissue = scene(3, 20, 100, 0.25, shown=0, clutter=0)
    bins = np.concatenate([tissue.bins(15, rate=0), tissue.bins(21, amplitude=1)])
    history, _ = learn(bins)
    told, _ = learn(bins, last(history).cell_diameter)
    assert min(history) > 15 and len(last(history).ids)
    np.testing.assert_equal(vars(last(history)), vars(last(told)))


def test_with_nothing_to_measure_a_size_is_assumed_until_a_cell_shows():
    tissue = scene(3, 24, 120, 0.25, shown=0, clutter=0)
    bins = np.concatenate([tissue.bins(39, rate=0), tissue.bins(24, amplitude=1)])
    history, notices = learn(bins)
    assert min(history) == 30 and history[30].cell_diameter == 12
    assert "assumed to be 12 pixels" in notices[0] and "now estimated" in notices[1]
    assert last(history).cell_diameter == pytest.approx(24, rel=0.2)
    assert found(tissue, last(history)) >= 4


def small_then_large(quiet=0):
    small, large = (scene(4, d, 144, k, shown=0, clutter=0) for d, k in ((7, 0.02), (22, 0.3)))
    early = small.bins(48, amplitude=1.5, noise=0.08)
    late = large.bins(24, amplitude=1.2, noise=0, neuropil=0)
    early[24:] += late - large.bins(24, rate=0, noise=0, neuropil=0)
    return large, np.concatenate([small.bins(15, rate=0, noise=0.08)[:quiet], early])


def test_ids_given_at_a_size_that_proves_wrong_are_retired_and_never_given_again():
    large, bins = small_then_large()
    history, notices = learn(bins)
    before, after = history[24], last(history)
    assert before.cell_diameter < 9 and len(before.ids) >= 3
    assert after.cell_diameter == pytest.approx(22, rel=0.2) and found(large, after) >= 6
    assert after.ids.min() > before.ids.max()
    assert (np.diff([cells.version for cells in history.values()]) > 0).all()
    assert any("retired" in text for text in notices)


@pytest.mark.filterwarnings("ignore:.*now estimated")
@pytest.mark.parametrize("exact", [True, False])
def test_a_restart_keeps_the_estimate_and_can_still_revise_it(exact):
    _, bins = small_then_large()
    history, _ = learn(bins)
    with drive(LearnCells(exact_snapshots=exact, one_photon=False)) as node:
        for count, image in enumerate(bins, 1):
            node.feed(bins=image)
            if count == 26:
                node.node.restore(pickle.loads(pickle.dumps(node.node.snapshot())))
        sent = node.take("cells")
    assert {c.cell_diameter for c in sent} <= {c.cell_diameter for c in history.values()}
    assert sent[-1].cell_diameter == last(history).cell_diameter


def run_graph(frames, folder, engine="inline"):
    """At two frames a second, each frame is a bin."""
    graph = Graph()
    source = graph.add("source", Items([Frame(pixels, n) for n, pixels in enumerate(frames)]))
    add_calcium(graph, source.out, fps=2, repeatable=True, out=folder)
    with launch(graph, engine=engine) as run:
        run.wait(120)
    return read_results(folder)


def test_a_movie_that_ends_during_the_wait_still_gets_results_and_a_notice(tmp_path):
    with pytest.warns(Notice, match="assumed to be 12"):
        results = run_graph(scene(5, density=0, clutter=0, size=64).bins(16), tmp_path)
    assert results["image"].shape == (64, 64) and results["dff"].shape == (0, 16)


@pytest.mark.filterwarnings("ignore:.*now estimated")
def test_the_nodes_give_what_the_extractor_gives_through_a_wait_and_a_new_start(engine, tmp_path):
    _, frames = small_then_large(quiet=15)
    results, extract = run_graph(frames, tmp_path, engine), ActivityExtractor(2)
    activities = [extract(pixels) for pixels in frames]
    assert not len(activities[15].dff) and extract.cells.ids.min() > 2
    np.testing.assert_array_equal(results["ids"], extract.cells.ids)
    for frame, activity in enumerate(activities):
        known = results["ids"] < len(activity.dff)
        expected = activity.dff[results["ids"][known]]
        np.testing.assert_array_equal(results["dff"][known, frame], expected)


def test_masks_tell_the_size_and_marks_that_are_too_small_are_overruled():
    tissue = scene(6, 20, 140, 0.3)
    bins, y, x = tissue.bins(15), *np.indices((140, 140))
    distances = np.array([np.hypot(y - cy, x - cx) for cy, cx in tissue.centres[:3]])
    history, notices = learn(bins, masks=distances < 10)
    assert history[12].cell_diameter == pytest.approx(20, abs=1) and not notices
    history, notices = learn(bins, masks=distances < 2)
    assert last(history).cell_diameter == pytest.approx(20, rel=0.15) and len(notices) == 1
    assert cdist(tissue.centres[:3], last(history).centres[:3]).diagonal().max() < 5


@pytest.mark.parametrize("shown", [1, 0])
@pytest.mark.parametrize("share", [0.45, 0.7, 1.3, 2.2])
def test_a_given_diameter_is_kept_and_raises_a_notice_only_if_plainly_wrong(share, shown):
    history, notices = learn(scene(7, 12, 112, 0.3, shown).bins(18, amplitude=0.8), 12 * share)
    assert last(history).cell_diameter == 12 * share
    assert ["seem to be about" in text for text in notices] == [True] * (not 0.5 < share < 2)


def test_bright_dots_that_flash_do_not_contradict_a_given_diameter():
    bins = scene(8, 20, 200, density=0, clutter=3).bins(24, others=1.5)
    assert learn(bins, 20)[1] == []


@pytest.mark.filterwarnings("ignore:.*(too dim|offset)")
def test_bending_that_matters_only_to_small_cells_is_corrected():
    tissue, extract = VirtualTissue(128, 120, 15, 4, seed=8, warp=0.24), ActivityExtractor(15)
    with pytest.warns(Notice, match="tissue bends"):
        assert any(extract(tissue.next_frame()).bending is not None for _ in range(400))
