import csv

import numpy as np
import pytest
from calcium_kit import activity
from command_kit import ranvier

from ranvier.apps.calcium.salvage import with_unknown_cells
from ranvier.pipeline import Cells
from ranvier.pipeline.payloads.calcium import CellsUsed
from ranvier.pipeline.testing import drive
from ranvier.sinks import CalciumResults, read_results


def cells_of(active, silent):
    def places(ids):
        corners = 3 * np.array([ids, ids], int).T
        patches = np.ones((len(ids), 2, 2), "f4") * np.float32(ids)[:, None, None] + 1
        return np.array(ids, int), np.float32(corners), corners, patches

    image, snr = np.arange(400, dtype="f4").reshape(20, 20), np.float32(active)
    return Cells(1, *places(active), image, snr, None, None, *places(silent), 9.5, True)


@pytest.fixture
def folder(tmp_path):
    """Of the silent cells, 1 fires, 2 is aimed at, 3 stays as it is, and 4 is used and goes."""
    with drive(CalciumResults(tmp_path, 30)) as driver:
        driver.feed(cells=cells_of([0], [1, 2, 3, 4]), activity=activity(0, 1))
        driver.feed(_used=CellsUsed((0,), (1, 2, 4), ((0, 0), (3, 3), (6, 6), (12, 12))))
        driver.feed(cells=cells_of([0, 1], [2, 3, 5]))
        for index in 1, 2:
            driver.feed(activity=activity(index, 5))
    return tmp_path


def test_they_are_listed_apart_unless_a_trigger_used_them(folder):
    results = read_results(folder)
    with np.load(folder / "results.npz") as stored:
        np.testing.assert_equal(dict(stored), results)
    assert (results["ids"].tolist(), results["silent_ids"].tolist()) == ([0, 1, 2, 4], [3])
    assert [results["ids"][results[mark]].tolist() for mark in ("silent", "retired")] == [[2], [4]]
    assert results["footprint_data"][::4].tolist() == [1, 2, 3, 5]
    np.testing.assert_array_equal(results["snr"], [0, 1, np.nan, np.nan])
    assert results["silent_centres"].tolist() == [[9, 9]] and results["silent_added_at"] == [1]
    assert results["silent_footprint_indices"].tolist() == [189, 190, 209, 210]
    np.testing.assert_array_equal(results["silent_traces"], [[np.nan, 1, 2]])
    assert (results["cell_diameter"], results["background"]) == (9.5, "one-photon")


def test_they_are_exported_and_reported(folder):
    import pynwb

    animal = "--subject", "m1", "--species", "Mus musculus", "--sex", "F", "--age", "P90D"
    assert ranvier("export", folder, *animal) == ranvier("report", folder) == 0

    def column(name, title):
        with (folder / "export" / name).open() as file:
            return [row[title] for row in csv.DictReader(file)]

    assert column("cells.csv", "silent") == ["0", "0", "1", "0"]
    assert column("silent_cells.csv", "cell") == ["3"]
    assert column("silent_traces.csv", "cell_3") == ["", "1", "2"]
    with pynwb.NWBHDF5IO(folder / "export/session.nwb") as reader:
        series = reader.read().processing["ophys"]["Fluorescence"]["Fluorescence_silent"]
        assert series.rois.table.id[:].tolist() == [3] and series.data[2, 0] == 2
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert all(text in report for text in ("1 more are silent", "9.5 pixels", "one-photon movie"))


def test_they_are_not_taken_for_cells_whose_footprints_were_lost():
    cells = with_unknown_cells(cells_of([0], [1]), np.zeros(3, "f4"), np.zeros((3, 2), "f4"))
    assert (cells.ids.tolist(), cells.silent_ids.tolist()) == ([0, 2], [1])
