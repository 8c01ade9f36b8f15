"""What every command does about its folder, its output, its raw data and its ending."""

import contextlib
import json
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from command_kit import ranvier
from graph_kit import PATIENCE, until

from ranvier.apps.calcium import analysis, demo
from ranvier.apps.frame_input import FrameInput
from ranvier.apps.graph_files import read_graph, running
from ranvier.apps.options import Launch
from ranvier.apps.shell.folder import ResultsFolder, write_summary
from ranvier.apps.shell.progress import Status, milliseconds
from ranvier.apps.shell.raw_data import DiskWatch
from ranvier.apps.shell.session import Session
from ranvier.apps.stages import Stages
from ranvier.pipeline import Histogram, InputError, Notice
from ranvier.pipeline.control.process_group import ProcessGroup
from ranvier.pipeline.recording import Recording
from ranvier.sinks.actuators.log import read_log
from ranvier.sources.virtual.tissue import VirtualTissue

NODES = (Path(__file__).parents[1] / "endings_kit.py").as_posix()
GRAPH = f"""version = 1
nodes.camera = {{ type = "{NODES}:Camera" }}
nodes.aim = {{ type = "{NODES}:Aim" }}
edges = [{{ from = "camera.frames", to = "aim.frames", size = 1000 }}]
"""
RUN = "run g.toml --engine inline --out o".split()
COMMAND = [sys.executable, "-m", "ranvier.apps"]
ENDLESS = "--set", "camera.count=1000000"


@pytest.fixture(autouse=True)
def graph_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("g.toml").write_text(GRAPH)


def summary(folder="o"):
    return json.loads(Path(folder, "summary.json").read_text())


def stimuli():
    return len(read_log(Path("o/aim.stimuli.csv")))


def save_movie(path):
    tissue = VirtualTissue(48, 4, 30.0, 12.0, 0.5, 1)
    frames = np.array([tissue.next_frame() for _ in range(160)])
    tifffile.imwrite(path, frames, photometric="minisblack")


@pytest.mark.parametrize(
    ("name", "ended"), [("SIGINT", "interrupted"), ("SIGTERM", "terminated"), ("SIGHUP", "hung up")]
)
def test_a_signal_ends_a_run_with_its_summary_and_its_stimuli(name, ended, capsys):
    number = getattr(signal, name)
    usual = signal.signal(number, signal.default_int_handler if number == 2 else signal.SIG_DFL)
    try:
        assert ranvier(*RUN, *ENDLESS, "--set", f"aim.deed={name}") == 0
    finally:
        signal.signal(number, usual)
    told = summary()
    assert (told["ended"], told["completed"]) == (ended, False)
    assert stimuli() == told["edges"]["camera.frames->aim.frames"]["delivered"] >= 3
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"{ended.capitalize()}. Results")
    assert not [*Path("o").glob(".*")]


def test_a_signal_before_launch_has_returned_loses_no_account_of_the_first_data(monkeypatch):
    def start(group, start=ProcessGroup.start):
        start(group)
        until(lambda: all(tap._ended for _, tap in group._taps))
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(ProcessGroup, "start", start)
    assert ranvier(*RUN) == 0
    assert (summary()["ended"], stimuli()) == ("interrupted", 5)


def test_a_failure_is_in_the_summary_and_the_last_line_without_its_escape_codes():
    said = ranvier(*RUN, "--set", "aim.deed=fail")
    assert said.endswith(r"node 'aim' failed: bad \x1b[2J frame") and "\x1b" not in said
    assert (summary()["ended"], summary()["completed"], stimuli()) == ("failed", False, 2)
    assert "bad \x1b[2J frame" in summary()["error"]
    assert "holds an earlier run's summary.json" in ranvier(*RUN)


def test_a_start_that_failed_has_a_summary_and_leaves_the_folder_to_the_next():
    for _ in range(2):
        assert ranvier(*RUN, "--set", "aim.deed=no setup") == "ranvier: the port is taken"
        assert summary()["ended"] == "failed" and "the port is taken" in summary()["error"]
    assert ranvier("report", "o") == 0
    Path("o/mine.txt").touch()
    assert ranvier(*RUN) == 0
    assert (summary()["ended"], summary()["completed"], stimuli()) == ("finished", True, 5)
    assert summary("o/failed-starts/2")["ended"] == "failed" and Path("o/mine.txt").exists()
    assert [*Path("o").rglob("*.html")] == [Path("o/failed-starts/2/report.html")]


def test_a_run_that_failed_before_its_first_frame_leaves_its_recordings_folder_too():
    options = "--record", "o/raw"
    assert ranvier(*RUN, *options, "--set", "camera.count=0", "--set", "aim.deed=no flush")
    assert ranvier(*RUN, *options) == 0 and Path("o/failed-starts/1/raw/run.json").exists()


def test_a_users_writer_may_name_its_products_as_text(tmp_path, capsys):
    writer = f'nodes.tally = {{ type = "{NODES}:Tally", path = "{tmp_path.as_posix()}/o/n.txt" }}'
    Path("g.toml").write_text(
        GRAPH.replace("aim.frames", "tally.frames").replace(
            f'nodes.aim = {{ type = "{NODES}:Aim" }}', writer
        )
    )
    assert ranvier(*RUN, "--no-record") == 0
    assert "Results are in o: n.txt, summary.json" in capsys.readouterr().out


def test_ctrl_c_waits_for_the_counts(monkeypatch):
    monkeypatch.setattr(running, "_tell", lambda *_: signal.raise_signal(signal.SIGINT))
    assert ranvier(*RUN) == 0
    assert (summary()["ended"], summary()["completed"]) == ("interrupted", True)
    assert "nodes" in summary() and stimuli() == 5


def test_ctrl_c_during_the_pictures_and_while_waiting_for_a_header(monkeypatch):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(FrameInput, "await_planes", interrupt)
    monkeypatch.setattr(analysis, "draw_results", interrupt)
    command = "calcium m.tif --engine inline --out o".split()
    assert ranvier(*command, "--follow", "--plane", "all") == 130
    assert (summary()["ended"], summary()["completed"]) == ("interrupted", False)
    save_movie("m.tif")
    assert ranvier(*command, "--fps", 30) == 0
    told = summary()
    assert (told["ended"], told["completed"], told["frames_out"]) == ("interrupted", True, 160)
    assert Path("o/results.npz").exists() and not Path("o/recording").exists()


def test_a_demo_that_is_stopped_before_its_loop_closes_misses_no_cell(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(demo, "_WATCHING", 0.1)
    monkeypatch.setattr(demo, "_close_loop", interrupt)
    assert ranvier(*"demo --engine inline --no-view --out o --record r".split()) == 0
    assert summary()["ended"] == "interrupted" and summary()["frames_out"]
    assert "trigger" not in [each["node"] for each in summary()["notices"]]
    assert ranvier("replay", "r") == 0


def test_a_kill_between_stages_would_leave_the_main_counts_and_no_claim_to_be_complete():
    stages = Stages(Launch(engine="inline", out=Path("o")))
    with stages.session("x"):
        for count, main in (3, True), (4, False):
            graph = read_graph(Path("g.toml"), [f"camera.count={count}"])
            Path("o/aim.stimuli.csv").unlink(missing_ok=True)
            stages.run(graph, "frames", lambda *_: Status(0, None), main)
            assert not summary()["completed"]
            assert summary()["edges"]["camera.frames->aim.frames"]["sent"] == 3
    assert summary()["completed"]


def test_any_exception_and_any_value_leave_a_summary():
    with pytest.raises(ZeroDivisionError), Session("x", Path("o")) as session:
        session.summary["loss"] = float("nan")
        session.summary["never"] = 1 / 0
    assert summary()["loss"] is None and summary()["error"].startswith("ZeroDivisionError")


def test_notices_are_printed_once_and_reach_the_summary_and_the_recording(monkeypatch, capsys):
    def draw(graph):
        for _ in range(2):
            warnings.warn(Notice("the command's own"), stacklevel=1)
        return "\x1b[1m"

    monkeypatch.setattr(running, "as_text", draw)
    assert ranvier(*RUN, "--set", "aim.deed=talk") == 0
    said = capsys.readouterr()
    assert "\x1b" not in said.out + said.err and r"red \x1b[31m" in said.out
    assert [line for line in said.err.splitlines() if line.startswith("note")] == [
        "note: the command's own",
        r"note: 'aim': a \x1b]0;title\x07 guess",
    ]
    expected = {("", "the command's own"), ("aim", "a \x1b]0;title\x07 guess")}
    assert {(each["node"], each["text"]) for each in summary()["notices"]} == expected
    assert {(n.node, n.text) for n in Recording("o/recording").stats.notices} == expected


def test_a_terminal_gets_the_table_but_no_escape_code_of_a_node():
    ours, its = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    options = "--set aim.deed=talk --set camera.period=0.1".split()
    with subprocess.Popen([*COMMAND, *RUN, *options], stdout=its, stderr=its, env=environment):
        os.close(its)
        said = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while more := terminal.read(4096):
                said += more
    assert b"\x1b[?25l" in said and rb"red \x1b[31m" in said and b"\x1b]0;" not in said
    assert said.splitlines()[-1].startswith(b"Finished.")


@pytest.mark.parametrize("reader", ["gone", "idle", "terminal gone"])
def test_output_that_nobody_reads_neither_ends_nor_stalls_a_run(reader):
    ours, its = pty.openpty() if reader == "terminal gone" else os.pipe()
    if reader != "idle":
        os.close(ours)
    with subprocess.Popen([*COMMAND, *RUN, "--set", "aim.deed=flood"], stdout=its, stderr=its) as p:
        os.close(its)
        try:
            until(Path("o/summary.json").exists)
            if reader == "idle":
                with open(ours, "rb") as pipe:
                    assert b"Output is left out here" in pipe.read()
            assert p.wait(PATIENCE) == 0
        finally:
            p.kill()
    assert (summary()["ended"], stimuli()) == ("finished", 5)


def test_of_many_claims_at_one_instant_one_gets_the_folder():
    barrier = threading.Barrier(8)

    def claim():
        barrier.wait()
        return ResultsFolder(Path("o"), "x", ())

    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(claim) for _ in range(8)]]
    assert errors.count(None) == 1 and sum(isinstance(e, InputError) for e in errors) == 7
    assert "still going, or was killed" in ranvier(*RUN)


def test_a_summary_names_no_file_outside_its_folder_to_be_moved():
    Path("o").mkdir()
    write_summary(Path("o"), {"files_without_data": ["../g.toml"]})
    assert ranvier(*RUN) == 0 and Path("g.toml").exists()


def test_a_full_disk_leaves_a_summary_and_a_folder_that_report_opens():
    mount = ["unshare", "-rm", "sh", "-c"]
    Path("o").mkdir()
    small = "mount -t tmpfs -o size=1m none o"
    if not shutil.which("unshare") or subprocess.run([*mount, small]).returncode:
        pytest.skip("needs mount namespaces")
    options = [*RUN, *ENDLESS, "--set", "camera.side=64"]
    report = f"cat /dev/zero > o/rest; TMPDIR=$PWD {shlex.join(COMMAND)} report o"
    script = f'{small} && "$@"; cp -r o copy; {report}'
    said = subprocess.run([*mount, script, "sh", *COMMAND, *options], capture_output=True).stderr
    assert b"Failed. Results are in o" in said and b"Traceback" not in said
    assert "No space left" in summary("copy")["error"] and Path("copy/stats.json").exists()
    (elsewhere,) = Path().glob("ranvier-*/report.html")
    assert "No space left" in elsewhere.read_text() and b"goes to a temporary folder" in said


@pytest.mark.parametrize(
    ("options", "folder"),
    [
        ("", "o/recording"),
        ("--record r", "r"),
        ("--no-record", ""),
        ("--set camera.live=false", ""),
    ],
)
def test_a_live_sources_frames_are_kept_unless_that_is_refused(options, folder, capsys):
    assert ranvier(*RUN, *options.split()) == 0
    stacks = [path.parent.as_posix() for path in Path().rglob("camera.frames.tif")]
    assert stacks == [folder] * bool(folder)
    assert (f"The raw data is kept in {folder}" in capsys.readouterr().err) == bool(folder)
    if folder:
        with tifffile.TiffFile(Path(folder, "camera.frames.tif")) as stack:
            assert [page.asarray()[0, 0] for page in stack.pages] == [0, 1, 2, 3, 4]


def test_the_disks_forecast_and_its_notices(monkeypatch, capsys):
    rig = SimpleNamespace(time=0, free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: rig)
    watch = DiskWatch(Path(), is_recording=True, clock=lambda: rig.time)

    def record_until(time, share=None):
        rig.time, rig.free = time, 1000 * (3600 - time)
        with Path("a.tif").open("wb") as file:
            file.truncate(1000 * time)
        watch.check(share)

    for time in (1, 2, 3, 2900):
        record_until(time)
    assert capsys.readouterr().err == "At 1.0 kB a second, the disk will last 59 minutes.\n"
    record_until(3050, share=0.99)  # it will have ended by then
    for time, left in (3100, "8 minutes"), (3550, "50 seconds"):
        with pytest.warns(Notice, match=f"will be full in about {left}"):
            record_until(time)
        record_until(time + 1)


def test_a_virtual_microscope_logs_each_stimulus_as_delivered_or_not():
    Path("g.toml").write_text(
        f'version = 1\nnodes.aim = {{ type = "{NODES}:Aim" }}\n'
        'nodes.scope = { type = "VirtualMicroscope", size = 48, cells = 2, seconds = 0.3 }\n'
        'edges = [{ from = "scope.frames", to = "aim.frames", size = 99 },'
        ' { from = "aim.stimuli", to = "scope.stimuli", feedback = true }]'
    )
    assert ranvier(*RUN) == 0
    commands = read_log(Path("o/scope.commands.csv"))
    sent = [command for command in commands if command.result == "sent"]
    assert len(sent) == summary()["edges"]["aim.stimuli->scope.stimuli"]["delivered"] > 0
    assert sorted(command.seq for command in commands) == sorted({c.seq for c in commands})
    assert len(commands) == 9 and all("Stimulus(" in command.command for command in commands)
    assert not Path("o/recording").exists()


def test_data_of_unknown_age_is_no_latency():
    ages = Histogram()
    for seconds in (0.002, 0.002, 86_400.5):
        ages.add(seconds)
    assert milliseconds(ages)["max"] == pytest.approx(2, rel=0.01)
