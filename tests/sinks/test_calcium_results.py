import dataclasses
import errno
import os
import time

import numpy as np
import pytest
from calcium_kit import activity
from numpy.testing import assert_array_equal
from scipy import sparse

from ranvier.pipeline import Cells, InputError, Stamp
from ranvier.pipeline.payloads.calcium import CellsUsed
from ranvier.pipeline.testing import drive
from ranvier.sinks import CalciumResults, read_results
from ranvier.sinks.calcium.store import Store

NAN = np.nan


def fill(driver):
    """Id 1 is retired, and id 3 is found too late for a trace."""
    patches = np.float32([[[1, 0], [0, 2]], [[0, 3], [0, 0]], [[4, 4], [4, 4]]])
    corners = np.array([[0, 1], [2, 3], [0, 0]])
    image = np.ones((4, 5), np.float32)
    driver.feed(cells=Cells(7, np.array([0, 2, 3]), np.float32(corners), corners, patches, image))
    for index, ids in enumerate([0, 1, 1, 3, 3, 3]):
        driver.feed(activity=activity(index, ids))


def test_results_hold_the_final_cells_with_spikes_on_their_own_frames(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        fill(driver)
        while_running = read_results(tmp_path)
    with np.load(tmp_path / "results.npz") as stored:
        results = dict(stored)
    np.testing.assert_equal(results, while_running)
    assert results["format_version"] == 1
    assert (results["ids"].tolist(), results["added_at"].tolist()) == ([0, 2], [1, 3])
    assert_array_equal(results["traces"], [[NAN, 1, 2, 3, 4, 5], [NAN, NAN, NAN, 3, 4, 5]])
    assert_array_equal(
        results["spikes"], [[NAN, 203, 204, 205, 104, 105], [NAN] * 3 + [205, 104, 105]]
    )
    assert results["frame_index"].tolist() == [0, 2, 4, 6, 8, 10]
    assert results["shifts"][4].tolist() == [4, -1] and results["flagged"].argmax() == 3
    parts = [results[f"footprint_{part}"] for part in ("data", "indices", "indptr")]
    footprints = sparse.csr_array(tuple(parts), (2, 20)).toarray().reshape(2, 4, 5)
    assert np.argwhere(footprints).tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 4]]


def test_a_store_cut_at_any_byte_opens_with_its_whole_rows(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        fill(driver)
    rows = tmp_path / "store" / "activity.bin"
    content, lengths = rows.read_bytes(), []
    for size in range(0, len(content), 7):
        rows.write_bytes(content[:size])
        lengths.append(read_results(tmp_path)["traces"].shape[1])
    assert lengths == sorted(lengths) and set(lengths) == set(range(6))


def test_earlier_results_and_later_formats_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a store"):
        read_results(tmp_path)
    with drive(CalciumResults(tmp_path, 30)):
        pass
    with pytest.raises(InputError, match="there already"), drive(CalciumResults(tmp_path, 30)):
        pass
    (tmp_path / "store" / "store.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="later Ranvier"):
        read_results(tmp_path)


def cells_of(*ids):
    ids, places = np.array(ids), np.array([(cell, cell) for cell in ids])
    patches = np.ones((len(ids), 2, 2), np.float32) * np.float32(ids + 1)[:, None, None]
    return Cells(1, ids, np.float32(places), places, patches, np.ones((9, 9), np.float32))


def test_cells_that_a_trigger_used_stay_when_retired_also_before_the_end(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        driver.feed(cells=cells_of(0, 1, 2, 3))
        driver.feed(activity=activity(1, 6))
        driver.feed(cells=cells_of(3, 4))
        driver.feed(_used=CellsUsed((2,), (0, 3, 5), ((2, 2), (0, 0), (3, 3), (7, 8))))
        results = read_results(tmp_path)
    assert results["ids"].tolist() == [0, 2, 3, 4, 5] and np.isfinite(results["dff"]).all()
    marked = [results["ids"][results[key]].tolist() for key in ("triggered", "targeted", "retired")]
    assert marked == [[2], [0, 3, 5], [0, 2]]
    # The learner had not yet sent the footprint of 5.
    assert results["footprint_data"][::4].tolist() == [1, 3, 4, 5]
    assert results["centres"][-1].tolist() == [7, 8]


def test_cells_from_before_a_change_of_diameter_keep_their_footprints(tmp_path):
    larger = dataclasses.replace(cells_of(1, 2), patches=np.ones((2, 3, 3), np.float32))
    with drive(CalciumResults(tmp_path, 30)) as driver:
        for cells in cells_of(0), larger, cells_of(3):
            driver.feed(cells=cells, activity=activity(1, 4))
        driver.feed(_used=CellsUsed((0,), (1,), ((0, 0), (1, 1))))
    assert np.diff(read_results(tmp_path)["footprint_indptr"]).tolist() == [4, 9, 4]


def test_a_used_cell_stays_though_no_cells_ever_came(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        driver.feed(activity=activity(1, 1), _used=CellsUsed((0,), (), ((2, 2),)))
    assert read_results(tmp_path)["ids"].tolist() == [0]


def test_the_store_keeps_times_stamps_and_the_date_of_the_first_frame(tmp_path):
    began = time.perf_counter() - 3600
    with drive(CalciumResults(tmp_path)) as driver:
        for n, taken in enumerate([5.0, 5.1, 9.0]):
            timed = dataclasses.replace(activity(n, 1), time=taken, clock="instrument", fps=20)
            driver.feed(Stamp("scope", n, began + n), activity=timed)
    store = Store(tmp_path / "store")
    times, clock, stamps = store.timing()
    assert (times.tolist(), clock, store.fps) == ([5, 5.1, 9], "instrument", 20)
    assert stamps.tolist() == [began, began + 1, began + 2]
    assert 3000 < (store.started - store.first_frame).total_seconds() < 4000
    os.truncate(tmp_path / "store/times.bin", 19)
    assert Store(tmp_path / "store").timing().times.tolist() == pytest.approx([5, 5.1, 5.2])


@pytest.mark.parametrize(("realtime", "times"), [(True, [0, 4]), (False, [0, 0.2])])
def test_activity_without_a_time_is_given_one(tmp_path, realtime, times):
    with drive(CalciumResults(tmp_path, 10, realtime)) as driver:
        for n in range(2):
            driver.feed(Stamp("scope", n, 4.0 * n), activity=activity(n, 1))
    assert read_results(tmp_path)["times"].tolist() == times


def test_a_full_disk_leaves_what_came_before_it(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"cut off")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space"), drive(CalciumResults(tmp_path, 30)) as driver:
        fill(driver)
        monkeypatch.setattr(np, "savez", fail)
        driver.feed(cells=cells_of(0))
    with np.load(tmp_path / "results.npz") as results:
        assert results["traces"].shape == (2, 6)
    assert not list(tmp_path.rglob("*.part"))


def fill_in_detail(driver):
    """The first frame has no details, and the fourth is flagged."""
    driver.feed(cells=cells_of(0, 2), activity=activity(0, 1))
    for index in range(1, 5):
        light = np.float32([10, 20, -30]) * index
        details = {"fluorescence": light, "neuropil": light / 2, "offset": 100.0 + index}
        details |= {"hidden": np.array([1, 2]) if index == 2 else None}
        bending = np.arange(12, dtype="f4").reshape(2, 2, 3) * index
        driver.feed(activity=dataclasses.replace(activity(index, 3), **details, bending=bending))


def test_results_hold_raw_light_offset_bending_and_hidden_cells(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        fill_in_detail(driver)
    with np.load(tmp_path / "results.npz") as stored:
        results = dict(stored)
    np.testing.assert_equal(results, read_results(tmp_path))
    assert_array_equal(results["fluorescence"], np.outer([10, -30], [NAN, 1, 2, 3, 4]))
    assert_array_equal(results["neuropil"], results["fluorescence"] / 2)
    assert_array_equal(results["offset"], [NAN, 101, 102, 103, 104])
    assert np.argwhere(results["hidden"]).tolist() == [[0, 3], [1, 2], [1, 3]]
    assert_array_equal(results["bending"], np.outer(range(5), range(12)).reshape(5, 2, 2, 3))


def test_details_that_are_cut_short_or_missing_are_unknown(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        fill_in_detail(driver)
    details = tmp_path / "store/details.bin"
    os.truncate(details, details.stat().st_size - 1)
    results = read_results(tmp_path)
    for last_two in results["fluorescence"][0, 3:], results["bending"][3:, 0, 0, 0]:
        assert np.isnan(last_two).tolist() == [False, True]
    details.unlink()
    results = read_results(tmp_path)
    assert np.isnan(results["neuropil"]).all() and results["neuropil"].shape == (2, 5)
    assert results["bending"].shape == (5, 2, 0, 0) and results["hidden"].sum() == 2


def test_a_cell_that_stays_for_a_trigger_has_no_quality(tmp_path):
    with drive(CalciumResults(tmp_path, 30)) as driver:
        driver.feed(cells=cells_of(0, 1, 2), activity=activity(1, 3))
        driver.feed(cells=dataclasses.replace(cells_of(0, 2), snr=np.float32([5, 7])))
        driver.feed(_used=CellsUsed((1,), (), ((1, 1),)))
    results = read_results(tmp_path)
    assert_array_equal([results["snr"], results["certainty"]], [[5, NAN, 7], [NAN] * 3])
