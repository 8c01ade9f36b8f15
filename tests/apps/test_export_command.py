import csv
import dataclasses
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from calcium_kit import activity
from command_kit import ranvier

from ranvier.pipeline import Cells
from ranvier.pipeline.testing import drive
from ranvier.sinks import CalciumResults
from ranvier.sinks.calcium.store import Store

ANIMAL = "--subject", "m1", "--species", "Mus musculus", "--sex", "F", "--age", "P90D"
EXAMPLE = Path(__file__).parents[2] / "examples" / "closed_loop.toml"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The example's loop, small and unpaced, with an actuator that needs no device."""
    folder = tmp_path_factory.mktemp("run")
    (folder / "ranvier_test_pen.py").write_text(
        "from ranvier.sinks import Actuator\n"
        "class Pen(Actuator):\n"
        "    port: str\n"
        "    def apply(self, command): pass\n"
        "    def make_safe(self): pass\n"
    )
    graph = folder / "loop.toml"
    graph.write_text(EXAMPLE.read_text().replace("SerialTtl", "ranvier_test_pen:Pen"))
    settings = "scope.size=64 scope.cells=6 scope.seconds=15 scope.pace=false laser.dry_run=false"
    settings += " trigger.fps=30 trigger.threshold=0.1 laser.deadline=60 laser.max_rate=1e6"
    options = [word for setting in settings.split() for word in ("--set", setting)]
    places = "--out", folder / "out", "--record", folder / "recording"
    assert ranvier("run", graph, *options, *places, "--engine", "inline") == 0
    return folder


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("kind", ["out", "recording"])
def test_csv_and_nwb_hold_the_results(run, tmp_path, kind):
    import nwbinspector
    import pynwb

    assert ranvier("export", run / kind, "--out", tmp_path, "--clock", "frames", *ANIMAL) == 0
    with np.load(run / "out" / "results.npz") as stored:
        results = dict(stored)
    assert len(results["ids"]) >= 3
    for name in ("traces", "dff", "spikes", "fluorescence", "neuropil", "hidden"):
        written = np.genfromtxt(tmp_path / f"{name}.csv", delimiter=",", skip_header=1)
        assert np.array_equal(written[:, 2:].T.astype("f4"), results[name], equal_nan=True)
        assert written[:, 1] == pytest.approx(np.arange(450) / 30, abs=1e-6)
    cells = table(tmp_path / "cells.csv")
    assert [float(cell["x"]) for cell in cells] == pytest.approx(results["centres"][:, 1])
    sent = [row for row in table(tmp_path / "commands.csv") if row["result"] == "sent"]
    assert sent and all(float(row["seconds"]) >= int(row["seq"]) / 30 for row in sent)

    with pynwb.NWBHDF5IO(tmp_path / "session.nwb") as reader:
        file = reader.read()
        ophys = file.processing["ophys"]
        series = ophys["DfOverF"]["DfOverF"]
        assert np.array_equal(series.data[:].T, results["dff"], equal_nan=True)
        assert (series.rate, file.subject.age, len(file.intervals["laser"])) == (
            30,
            "P90D",
            len(sent),
        )
        for name, key in ("Raw", "fluorescence"), ("Neuropil", "neuropil"), ("Hidden", "hidden"):
            np.testing.assert_array_equal(ophys["Fluorescence"][name].data[:].T, results[key])
        np.testing.assert_array_equal(ophys["Offset"].data[:], results["offset"])
        mask = ophys["ImageSegmentation"]["PlaneSegmentation"]["pixel_mask"][1]
        centre = [np.average(mask[axis], weights=mask["weight"]) for axis in "yx"]
        assert centre == pytest.approx(results["centres"][1], abs=0.1)
        findings = list(nwbinspector.inspect_nwbfile_object(file))
    critical = nwbinspector.Importance.CRITICAL.value
    assert findings and not [f.message for f in findings if f.importance.value >= critical]
    assert not pynwb.validate(path=str(tmp_path / "session.nwb"))


def test_the_bending_is_exported_and_its_loss_is_told(tmp_path):
    import pynwb

    fields = np.arange(60, dtype="f4").reshape(5, 2, 2, 3)
    place, ones = np.zeros((1, 2), int), np.ones((1, 2, 2), "f4")
    with drive(CalciumResults(tmp_path, 30)) as driver:
        driver.feed(cells=Cells(1, np.array([0]), np.float32(place), place, ones, ones[0]))
        for index, field in enumerate(fields):
            driver.feed(activity=dataclasses.replace(activity(index, 1), bending=field))
    assert ranvier("export", tmp_path, *ANIMAL) == 0
    last = table(tmp_path / "export/bending.csv")[-1]
    assert (float(last["y_0_2"]), float(last["x_1_0"])) == (fields[4, 0, 0, 2], fields[4, 1, 1, 0])
    with pynwb.NWBHDF5IO(tmp_path / "export/session.nwb") as reader:
        written = reader.read().processing["ophys"]["Bending"].data[:]
    assert np.array_equal(written, fields[:, ::-1].transpose(0, 3, 2, 1))
    (tmp_path / "store/details.bin").unlink()
    assert ranvier("export", tmp_path, "--out", tmp_path / "again") == 0
    assert "details.bin is missing" in (tmp_path / "again/export.json").read_text()


def test_a_killed_run_is_exported_by_arrival_times(run, tmp_path):
    killed = shutil.copytree(run / "out", tmp_path / "killed")
    (killed / "results.npz").unlink(), (killed / "summary.json").unlink()
    for cut in (killed / "store" / "activity.bin", killed / "laser.commands.csv"):
        cut.write_bytes(cut.read_bytes()[:-20])
    assert ranvier("export", killed, "--clock", "arrival", *ANIMAL) == 0
    seconds = [float(row["seconds"]) for row in table(killed / "export" / "frames.csv")]
    stamps = Store(run / "out" / "store").timing().stamps
    assert seconds == pytest.approx(stamps[:-1] - stamps[0], abs=1e-6)
    assert "there already" in ranvier("export", killed)


def test_what_was_too_large_to_record_is_computed_again(run, tmp_path, monkeypatch):
    from ranvier.pipeline.recording import Recording

    assert ranvier("export", run / "recording", "--out", tmp_path / "kept") == 0
    whole = Recording._message

    def lossy(recording, sent, pixels=True):
        message = whole(recording, sent, pixels)
        is_lost = sent.port == "activity" and sent.stamp.seq > 200
        return message._replace(value=None, is_kept=False) if is_lost else message

    monkeypatch.setattr(Recording, "_message", lossy)
    assert ranvier("export", run / "recording", "--out", tmp_path / "again") == 0
    assert table(tmp_path / "again" / "dff.csv") == table(tmp_path / "kept" / "dff.csv")
    assert any(row["output"] == "trigger.stimuli" for row in table(tmp_path / "kept/messages.csv"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), "neither results to export nor a recording"),
        (ANIMAL[:4], "also needs --sex, --age"),
        ((*ANIMAL, "--age", "90 days"), "--age is an ISO 8601 duration"),
        ((*ANIMAL, "--species", "mouse"), "Latin name"),
        ((*ANIMAL, "--sex", "female"), "one of M, F, O, U"),
        ((*ANIMAL, "--start", "noon"), "--start is like"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, options, words):
    assert words in ranvier("export", tmp_path, *options)
    assert not list(tmp_path.iterdir())


def test_an_export_states_its_format(run, tmp_path):
    assert ranvier("export", run / "out", "--out", tmp_path) == 0
    about = json.loads((tmp_path / "export.json").read_text())
    assert (about["format_version"], about["clock"]) == (1, "instrument")


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (",", ";", "no column 'version'.*spreadsheet"),
        ("\n2,", "\n3,", "line 2: .*later Ranvier"),
        (",safe,start", ",Safe,start", "line 2: result must be one of"),
        (",start,,,,", ",start", "line 2: it has too few columns"),
        (",start,,,,", ",start,,,x,", "line 2: age_ms must be a plain number"),
    ],
)
def test_a_changed_log_is_refused_with_the_cause(run, tmp_path, right, wrong, words):
    log = shutil.copytree(run / "out", tmp_path / "copy") / "laser.commands.csv"
    log.write_text(log.read_text().replace(right, wrong))
    assert re.search(words, ranvier("export", log.parent))
