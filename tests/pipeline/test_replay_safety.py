"""A replay runs no code of a user's that has not been declared harmless."""

import csv
import importlib
import json
import os
import sys
import threading

import numpy as np
import pytest
import tifffile
from command_kit import ranvier
from graph_kit import PATIENCE, Count, Relay, until

from ranvier.apps.calcium import add_calcium
from ranvier.operators.calcium import Trigger
from ranvier.pipeline import (
    Frame,
    Graph,
    InputError,
    Items,
    Map,
    Node,
    NodeError,
    Notice,
    Output,
    every,
    launch,
    notice,
)
from ranvier.pipeline.model.graph_found import GraphFound
from ranvier.pipeline.recording import Recording, journal, replay, syncing
from ranvier.pipeline.recording.declaration import may_run
from ranvier.sinks import CalciumResults, Clip, SerialTtl, ZmqSink, read_results
from ranvier.sources import VirtualMicroscope

RIG = """
from dataclasses import dataclass
from pathlib import Path
import numpy as np
from ranvier.pipeline import Input, Node, Output, on

def touch(what):
    with Path(__file__).with_name("device").open("a") as file:
        print(what, file=file)

touch("import")

@dataclass(frozen=True)
class Settings:
    gain: int = 1

def fire(message):
    touch("function")
    return message

class Shutter(Node):
    settings: Settings = Settings()
    inp = Input[int]()
    out = Output[np.ndarray]()
    # declaration

    @on(inp)
    def open(self, number):
        touch("handler")
        self.out.send(np.full((200, 200), number, np.float32))
"""
DECLARED = RIG.replace("# declaration", "def is_external(self): return False")


@pytest.fixture
def rig(tmp_path, monkeypatch):
    (tmp_path / "my_rig.py").write_text(RIG)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield importlib.import_module("my_rig")
    sys.modules.pop("my_rig", None)


def record(*nodes):
    """Afterwards it is as in a new process: the module is not loaded, nor the device touched."""
    graph = Graph()
    graph.chain(Count(5), *nodes)
    with launch(graph, engine="inline", record="run") as run:
        run.wait(PATIENCE)
    os.remove("device"), sys.modules.pop("my_rig")
    return graph


def test_undeclared_code_is_neither_imported_nor_run_and_what_it_sent_is_used(rig, tmp_path):
    graph = record(rig.Shutter(), Map(rig.fire), Relay())
    for given in None, graph:
        with pytest.warns(Notice, match="is_external") as caught:
            outcome = replay("run", graph=given)
        assert [raised.message.node for raised in caught] == outcome.played == ["shutter", "map"]
        assert (outcome.compared, outcome.difference, outcome.cut_short) == (5, None, [])
    assert ranvier("replay", "run", "--out", "again") == 0
    assert len(json.loads((tmp_path / "again/summary.json").read_text())["notices"]) == 2
    assert "is_external" in ranvier("replay", "run", "--set", "shutter.settings=2", "--out", "b")
    assert ranvier("export", "run") == ranvier("report", "run") == 0
    assert not (tmp_path / "device").exists()
    assert tifffile.imread("run/shutter.out.tif")[:, 0, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_node_that_is_declared_after_the_run_is_replayed_and_compared(rig, tmp_path):
    record(rig.Shutter(), Relay())
    (tmp_path / "my_rig.py").write_text(DECLARED)
    outcome = replay("run")
    assert (outcome.compared, outcome.difference, outcome.played) == (10, None, [])
    sys.modules.pop("my_rig")
    (tmp_path / "my_rig.py").write_text(DECLARED.replace("number, np", "7, np"))
    assert "out[0, 0] was 0.0 and is now 7.0" in str(replay("run").difference)


def test_a_node_that_says_after_the_run_that_it_is_a_device_is_played(rig, tmp_path):
    record(rig.Shutter(), Relay())
    (tmp_path / "my_rig.py").write_text(DECLARED.replace("return False", "return True"))
    for is_imported in False, True:
        with pytest.warns(Notice, match="was not run"):
            assert replay("run").compared == 5
        assert ("my_rig" in sys.modules) == is_imported
        importlib.import_module("my_rig")


class Camera(Node):
    out = Output[Frame]()

    def is_live(self):
        return True

    @every(0)
    def emit(self):
        self.out.send(Frame(np.zeros((48, 48)), self.stamp.seq))
        self.finish()


def test_a_cameras_recording_that_does_not_say_so_is_replayed_by_its_stamps(tmp_path):
    graph = Graph()
    add_calcium(graph, graph.add("camera", Camera()).out, fps=10, out=tmp_path / "live")
    with launch(graph, engine="inline", record=tmp_path / "run") as run:
        run.wait(PATIENCE)
    manifest = json.loads((path := tmp_path / "run/run.json").read_text())
    for node in manifest["nodes"].values():  # as the first release recorded
        node["parameters"].pop("realtime", None)
    path.write_text(json.dumps(manifest))
    assert replay(tmp_path / "run", out=tmp_path / "again").difference is None
    assert read_results(tmp_path / "again/live")["clock"] == "stamp"


@pytest.mark.parametrize("changes", [{}, {"relay": {"delay": 0.0}}])
def test_a_recording_that_kept_only_digests_says_what_it_lacks(rig, monkeypatch, changes):
    monkeypatch.setattr(journal, "may_run", lambda node: True)  # as the first release recorded
    record(rig.Shutter(), Relay())
    with pytest.warns(Notice, match="lacks 5 of its messages"):
        assert replay("run", changes=changes).cut_short == ["relay"]
    assert not os.path.exists("device")


def test_a_recording_cannot_pass_a_device_off_as_harmless(rig, tmp_path):
    record(SerialTtl("no such port", dry_run=True, log="log.csv"))
    manifest = json.loads((path := tmp_path / "run/run.json").read_text())
    manifest["nodes"]["serialttl"] |= {"is_external": False, "is_declared": True}
    manifest["nodes"]["serialttl"]["parameters"]["dry_run"] = False
    path.write_text(json.dumps(manifest))
    assert replay("run").compared == 0


def declare(*bases, **members):
    return type("Mine", bases, {"is_external": lambda self: False, **members})


def extend(*bases):
    return type("Mine", bases, {"flush": lambda self: None})


def test_whose_code_a_declaration_covers():
    patched = Trigger()
    patched.flush = print
    runs = [
        Trigger(),
        CalciumResults("out", 30),
        Relay(),
        type("Slower", (Relay,), {"delay": 1.0})(),
        declare(Map)(print),
        declare(Trigger)(),
        extend(declare(Node), Map)(print),
    ]
    is_played = [
        Map(abs),
        patched,
        extend(Trigger)(),
        extend(CalciumResults)("out", 30),
        extend(Clip)("clip.gif"),
        extend(Relay)(),
        VirtualMicroscope(),
        declare(SerialTtl)("COM3"),
        declare(ZmqSink)(),
    ]
    assert [node for node in runs if not may_run(node)] == []
    assert [node for node in is_played if may_run(node)] == []


def test_a_change_cannot_put_a_function_into_a_node_of_ours(rig):
    record(Map(rig.fire))
    with pytest.raises(InputError, match="subclass of Map"):
        replay("run", changes={"map": {"function": abs}})


SCRIPT = """
import threading, time
from graph_kit import Count
from my_rig import Shutter
from ranvier.pipeline import Graph, launch
from ranvier.pipeline.testing import drive

graph = Graph()
graph.chain(Count(5), Shutter())
"""


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("launch(graph, engine='inline').wait()", None),
        ("with drive(Shutter()) as driver: driver.feed(inp=1)", "drives a Shutter"),
        (
            "def later():\n time.sleep(0.2)\n try: launch(graph, engine='inline').wait()\n"
            " except BaseException: pass\nthreading.Thread(target=later, name='late').start()",
            "without calling launch",
        ),
    ],
)
def test_a_script_fires_no_device_node(rig, tmp_path, monkeypatch, ending, words):
    record(rig.Shutter())
    monkeypatch.setattr(GraphFound, "is_wanted", False)
    (tmp_path / "script.py").write_text(SCRIPT + ending)
    result = ranvier("replay", "run", "--script", "script.py", "--out", "again")
    assert words in result if words else result == 0
    until(lambda: all(thread.name != "late" for thread in threading.enumerate()))
    assert (tmp_path / "device").read_text().split() == ["import"]


def test_a_replay_keeps_text_as_text(tmp_path, capsys):
    class Failing(Relay):
        def flush(self):
            raise ValueError("\x1b[2J")

    graph = Graph()
    graph.chain(Items(["=1+1" * 1000]), graph.add("relay", Relay()), Failing())
    with pytest.raises(NodeError), launch(graph, engine="inline", record=tmp_path / "run") as run:
        run.wait(PATIENCE)
    assert ranvier("replay", tmp_path / "run", "--out", tmp_path / "again") == 0
    said = capsys.readouterr().out
    assert "\\x1b[2J" in said and "\x1b" not in said
    with (tmp_path / "again/messages.csv").open() as file:
        value = next(csv.DictReader(file))["value"]
    assert value.startswith("'") and value.count("=1+1") == 1000


class Worried(Relay):
    def setup(self):
        notice("The rate is a guess.")


def test_files_folders_and_notices_reach_the_disk_while_the_run_goes(tmp_path, monkeypatch):
    synced, graph = {}, Graph()
    monkeypatch.setattr(syncing, "PERIOD", 0.01)
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: threading.current_thread()})
    )
    graph.chain(Count(period=0.01), Map(abs), Worried())
    graph.add("scope", VirtualMicroscope(size=44, cells=3))
    names = ".", "run", "run/logs", "run/run.json", "run/scope.frames.tif", "run/logs/map.0.log"
    paths = [tmp_path / name for name in names]
    with pytest.warns(Notice), launch(graph, engine="inline", record=tmp_path / "run"):
        until(lambda: all(path.exists() and path.stat().st_ino in synced for path in paths))
        assert {thread.name for thread in synced.values()} == {"ranvier-sync"}
        assert [*map(str, Recording(paths[1]).notices())] == ["'worried': The rate is a guess."]


def test_a_sync_that_fails_stops_the_run(tmp_path, monkeypatch):
    def fail(file):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(syncing, "PERIOD", 0.01)
    monkeypatch.setattr(os, "fsync", fail)
    graph = Graph()
    graph.chain(Count(period=0.01), Relay())
    with pytest.raises(NodeError, match=r"cannot record to .*Input/output error"):
        launch(graph, engine="inline", record=tmp_path).wait(PATIENCE)
