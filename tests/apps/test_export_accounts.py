"""An export and a report give true times, and say what is missing or uncertain."""

import datetime
import json
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pynwb
import pytest
from command_kit import ranvier
from graph_kit import PATIENCE, Count, Relay
from test_export_command import ANIMAL, table
from view_kit import CENTRES, activity, cells

from ranvier.apps.calcium import add_calcium
from ranvier.apps.shell.folder import write_summary
from ranvier.pipeline import (
    Activity,
    Cells,
    Frame,
    Graph,
    Input,
    Items,
    Node,
    NodeError,
    Notice,
    Output,
    Queue,
    Stamp,
    every,
    launch,
    live,
    notice,
    on,
)
from ranvier.pipeline.model.file_sources import UNKNOWN_AGE
from ranvier.pipeline.payloads.calcium import CellsUsed
from ranvier.pipeline.recording import events, journal
from ranvier.sinks import Actuator, CalciumResults
from ranvier.sinks.actuators.log import CommandLog, Outcome
from ranvier.sinks.calcium.store import StoreWriter
from ranvier.sources import VirtualMicroscope

TIMES = np.array([0, 0.1, 0.2, 10.3, 10.4])  # with a pause between trials
DATE = datetime.datetime(2025, 3, 14, 9, 30, tzinfo=datetime.UTC)
LONG = "=" + "x" * 5000


def write_store(folder, clock, times, stamps):
    store = StoreWriter(folder / "store", 10)
    store._state(started=(DATE - datetime.timedelta(seconds=4)).isoformat())
    for index, (time, stamp) in enumerate(zip(times, stamps, strict=True)):
        date = DATE + datetime.timedelta(seconds=stamp - 500)
        store.append(replace(activity(index, [0, 1, 2]), time=time, clock=clock), stamp, date)
    store.replace_cells(found := cells())
    store.mark_used(CellsUsed((2,), (), (tuple(CENTRES[2].tolist()),)))
    kept = [part[:2] for part in (found.ids, found.centres, found.corners, found.patches)]
    store.replace_cells(Cells(2, *kept, found.image))
    store.close()


def seconds(path):
    return [float(row["seconds"]) for row in table(path)]


@pytest.mark.parametrize(
    ("clock", "times", "stamps"),
    [
        ("stamp", 500 + TIMES, 500 + TIMES),
        ("instrument", 77 + TIMES, 500 + np.arange(5) / 1000),  # a file, read at full speed
    ],
)
def test_a_killed_run_keeps_its_pauses_offsets_pulses_and_cells(tmp_path, clock, times, stamps):
    write_store(tmp_path / "plane0", clock, times, stamps)
    write_store(tmp_path / "plane1", clock, times + 0.05, stamps + 0.05 * (clock == "stamp"))
    log = CommandLog(tmp_path / "laser.commands.csv", False)
    cause = Stamp("scope", 2, stamps[2])
    log.write(Outcome("sent", "", LONG, cause.time + 0.005, 0.005), cause)
    log.write(Outcome("safe", "pulse ended", "", cause.time + 0.025, None), cause)
    log._add("intent", "", "True", stamps[4] + 0.002, 0.002, Stamp("scope", 4, stamps[4]))
    log.close()

    assert ranvier("export", tmp_path, *ANIMAL) == 0
    out = tmp_path / "export"
    assert seconds(out / "plane0/frames.csv") == pytest.approx(TIMES)
    assert seconds(out / "plane1/dff.csv") == pytest.approx(TIMES + 0.05)
    assert seconds(out / "commands.csv") == pytest.approx([0.205, 0.225, 10.402])
    first, _, last = table(out / "commands.csv")
    assert (first["command"], last["reason"]) == (f"'{LONG}", "may have fired")
    assert [row["retired"] for row in table(out / "plane0/cells.csv")] == ["0", "0", "1"]
    about = json.loads((out / "export.json").read_text())
    assert about["ended"] == "unknown" and "may have stayed on" in about["missing"][0]
    with pynwb.NWBHDF5IO(out / "session.nwb") as reader:
        file = reader.read()
        assert file.session_start_time == file.timestamps_reference_time == DATE
        ophys, pulses = file.processing["ophys"], file.intervals["laser"]
        assert ophys["DfOverF"]["DfOverF_plane1"].timestamps[:] == pytest.approx(TIMES + 0.05)
        assert [*ophys["ImageSegmentation"]["PlaneSegmentation_plane0"]["retired"][:]] == [0, 0, 1]
        assert pulses["start_time"][:] == pytest.approx([0.205, 10.402])
        assert pulses["stop_time"][:] == pytest.approx([0.225, np.nan], nan_ok=True)
        assert ([*pulses["confirmed"][:]], pulses["command"][0]) == ([True, False], LONG)


def test_a_backlog_of_unknown_age_moves_neither_the_date_nor_a_command(tmp_path):
    stamps = np.array([500 - UNKNOWN_AGE] * 3 + [*500 + TIMES[3:]])
    write_store(tmp_path, "instrument", TIMES, stamps)
    log = CommandLog(tmp_path / "scope.commands.csv", False)
    late = Outcome("refused", "deadline", "1", 509.0, UNKNOWN_AGE + 9)
    log.write(late, Stamp("movie", 1, stamps[1]))
    log.close()
    assert ranvier("export", tmp_path) == 0
    assert seconds(tmp_path / "export/commands.csv") == pytest.approx([0.1])
    assert json.loads((tmp_path / "export/export.json").read_text())["started"] == DATE.isoformat()


class Scope(Node):
    """A user's own camera and analysis, whose activity has no time."""

    fps: float = 10
    frames = Output[Frame]()
    activities = Output[Activity]()
    found = Output[Cells]()
    values = Output[object]()

    @every(0)
    def acquire(self):
        index = self.stamp.seq
        self.frames.send(Frame(np.zeros((4, 4), np.uint16), index, 3 + TIMES[index]))
        self.activities.send(activity(index, [0, 1, 2]))
        self.values.send(np.ones(3) if index == 1 else (LONG, np.float32(1 / 3)))
        if index == 4:
            self.found.send(cells())
            notice("The rate is a guess.")
            self.finish()


class Last(Node):
    frames = Input[Frame]()
    out = Output[int]()

    @on(frames)
    def choose(self, frame):
        if frame.index == 4:
            self.out.send(7)


class Dying(Actuator):
    def apply(self, command):
        raise OSError("cable pulled")

    def make_safe(self):
        pass


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out, graph = tmp_path_factory.mktemp("whole"), Graph()
    scope, results = graph.add("scope", Scope()), graph.add("results", CalciumResults(out, 10))
    graph.connect(scope.activities, results.activity), graph.connect(scope.found, results.cells)
    last = graph.add("last", Last())
    graph.connect(scope.frames, last.frames)
    laser = graph.add("laser", Dying(deadline=PATIENCE, log=out / "laser.commands.csv"))
    graph.connect(last.out, laser.commands)
    with pytest.warns(Notice), pytest.raises(NodeError):
        (run := launch(graph, engine="inline", record=out / "recording")).wait(PATIENCE)
    write_summary(out, {"ended": "failed", "error": "cable \x1b[2J pulled"}, run.stats())
    (out / "picture.png").write_bytes(b"\x89PNG")
    return out


def test_a_killed_recording_alone_gives_times_notices_and_the_doubtful_pulse(whole, tmp_path):
    run = shutil.copytree(whole / "recording", tmp_path / "run")
    (run / "end.json").unlink()
    assert ranvier("export", run) == ranvier("report", run) == 0
    assert seconds(run / "export/frames.csv") == pytest.approx(TIMES)
    [doubtful] = [row for row in table(run / "export/commands.csv") if row["result"] == "failed"]
    assert doubtful["command"] == "7" and float(doubtful["seconds"]) >= 10.4
    messages = table(run / "export/messages.csv")
    assert [float(m["seconds"]) for m in messages[:5]] == pytest.approx(TIMES)
    values = [row["value"] for row in messages if row["output"] == "scope.values"]
    assert values == [f"('{LONG}', 0.33333334)"] * 4
    text = (run / "report.html").read_text(encoding="utf-8").partition("<h2")[0]
    assert all(words in text for words in ("it was killed", "rate is a guess", "may have fired"))


def test_a_results_folder_is_reported_with_its_recording(whole, tmp_path):
    assert ranvier("export", whole, "--out", tmp_path / "export") == 0
    assert (tmp_path / "export/messages.csv").exists()
    assert [row["result"] for row in table(tmp_path / "export/commands.csv")].count("failed") == 1
    assert ranvier("report", whole, "--out", tmp_path / "report.html") == 0
    text = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<h2")[0]
    assert "The run failed: cable \\x1b[2J pulled" in text
    assert text.count("rate is a guess") == 1 and "picture.png is cut short" in text


class Lamp(Actuator):
    def apply(self, command):
        pass

    def make_safe(self):
        pass


@pytest.mark.parametrize(
    ("last", "dry_run", "lost", "doubtful"),
    [
        (7, False, None, ["7"]),
        (np.eye(1), False, None, ["array([[1.]])"]),  # which is recorded in a TIFF file
        (7, False, "logs/items.0.log", ["(not recorded)"]),
        (False, False, None, []),
        (7, True, None, []),
    ],
)
def test_a_command_that_a_kill_left_unanswered_may_have_fired(
    tmp_path, last, dry_run, lost, doubtful
):
    graph, folder = Graph(), tmp_path / "run"
    lamp = Lamp(deadline=PATIENCE, max_rate=1e9, dry_run=dry_run, log=tmp_path / "log.csv")
    items = graph.add("items", Items([5, last]))
    graph.connect(items.out, graph.add("lamp", lamp).commands, Queue())
    with launch(graph, engine="inline", record=folder) as run:
        run.wait(PATIENCE)
    entries = [*events.read_log(log := folder / "logs/lamp.0.log")]
    while not isinstance(entries[-1], events.Handled):
        entries.pop()
    log.write_bytes(events.MAGIC + b"".join(map(events.encode, entries)))
    for name in filter(None, ["end.json", lost]):
        (folder / name).unlink()
    assert ranvier("export", folder) == 0
    rows = table(folder / "export/commands.csv")
    assert [row["command"] for row in rows if row["reason"] == "may have fired"] == doubtful


class Task(Node):
    """Its results share only their name with an actuator's."""

    @dataclass
    class Outcome:
        is_hit: bool

    commands = Input[int]()
    results = Output[Outcome]()

    @on(commands)
    def judge(self, trial):
        self.results.send(self.Outcome(trial == 1))


def test_a_users_outcome_is_a_message_and_no_doubtful_pulse(tmp_path):
    graph = Graph()
    graph.chain(Count(2), Task())
    with launch(graph, engine="inline", record=tmp_path) as run:
        run.wait(PATIENCE)
    assert ranvier("export", tmp_path) == 0
    assert not (tmp_path / "export/commands.csv").exists()
    assert "is_hit=True" in table(tmp_path / "export/messages.csv")[-1]["value"]


class Denoise(Relay):
    runs = 0

    def is_external(self):
        return False

    def relay(self, frame):
        Denoise.runs += 1
        self.out.send(frame)


@pytest.mark.parametrize("allowance", [0, 1 << 40])
def test_a_killed_recording_is_exported_without_even_declared_code(
    tmp_path, monkeypatch, allowance
):
    monkeypatch.setattr(journal, "KEPT_BYTES", 4096)
    monkeypatch.setattr(journal, "_RETAINED_PER_SECOND", allowance)
    monkeypatch.setattr(journal.Journal, "ending", lambda *_: None)
    graph = Graph()
    scope = VirtualMicroscope(size=64, cells=4, fps=5, seconds=16, pace=False)
    graph.connect(graph.add("scope", scope).frames, (own := graph.add("own", Denoise())).inp)
    add_calcium(graph, own.out, fps=5, repeatable=True, out=tmp_path / "live")
    with launch(graph, engine="inline", record=(folder := tmp_path / "run")) as run:
        run.wait(PATIENCE)
    (folder / "end.json").unlink()
    Denoise.runs = 0
    assert ranvier("export", tmp_path / "live") == ranvier("export", folder, *ANIMAL) == 0
    assert Denoise.runs == 0
    assert table(folder / "export/dff.csv") == table(tmp_path / "live/export/dff.csv")
    has_footprints = [row["pixels"] != "0" for row in table(folder / "export/cells.csv")]
    missing = json.loads((folder / "export/export.json").read_text())["missing"]
    assert {*has_footprints} == {not missing} == {bool(allowance)}


FILES = """summary.json stats.json results.npz store/store.json store/activity.bin store/cells.npz
    laser.commands.csv recording/run.json recording/end.json recording/scope.frames.tif
    recording/logs/scope.0.log"""


@pytest.mark.parametrize("name", FILES.split())
def test_a_file_that_is_cut_short_is_named_and_the_rest_is_exported(whole, tmp_path, name):
    for size in 0, (whole / name).stat().st_size * 2 // 3 - 1:
        folder = shutil.copytree(whole, tmp_path / str(size))
        os.truncate(folder / name, size)
        assert ranvier("export", folder) == 0
        missing = json.loads((folder / "export/export.json").read_text())["missing"]
        assert any(name in text for text in missing), missing
        assert len(table(folder / "export/cells.csv")) == 3


def test_a_disk_that_filled_at_once_leaves_a_report(whole, tmp_path):
    folder = shutil.copytree(whole, tmp_path / "full")
    for path in filter(os.path.isfile, folder.rglob("*")):
        os.truncate(path, 0)
    assert ranvier("report", folder) == 0
    assert "store/activity.bin is empty" in (folder / "report.html").read_text(encoding="utf-8")


class Knob(Node):
    value: object = live(None)

    @every(0.01)
    def idle(self):
        pass


def test_a_changed_value_is_readable_in_the_export_and_the_report(tmp_path):
    values = (1, (2, 3)), np.arange(2), {"a": (0.5,)}, Path("b"), "=c", np.inf, {4}, len
    texts = "[1, [2, 3]]", "[0, 1]", '{"a": [0.5]}', '"b"', '"=c"', "inf", "{4}", '"builtins:len"'
    graph = Graph()
    graph.add("knob", Knob())
    with launch(graph, engine="inline", record=tmp_path) as run:
        for value in values:
            run.set("knob", value=value)
    assert ranvier("export", tmp_path) == ranvier("report", tmp_path) == 0
    assert [row["value"] for row in table(tmp_path / "export/changes.csv")] == [*texts]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<td>{text}</td>" in report for text in texts)
