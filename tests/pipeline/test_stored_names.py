"""Stored data names a type by a package, so files can move. Version 1 opens through a table."""

import json
import shutil

import numpy as np
import pytest
import surface
from conftest import ROOT

from ranvier.operators.calcium import Footprints, Learner, OnlineNMF, Register
from ranvier.pipeline import CellsUsed, Frame, FrameClock, Graph, Items, Node, Stimulus, launch
from ranvier.pipeline.codec.parcel import RECORD
from ranvier.pipeline.codec.plain import from_plain
from ranvier.pipeline.codec.type_names import find_class, label_of, look_up, name_of
from ranvier.pipeline.recording import Recording, events, version1
from ranvier.sources import Movie


def test_a_type_of_ours_is_named_by_its_package_and_a_users_by_its_module():
    assert name_of(Frame) == "ranvier.pipeline:Frame"
    assert name_of(Register) == "ranvier.operators.calcium:Register"
    assert name_of(Footprints) == "ranvier.operators.calcium:Footprints"
    assert name_of(Movie) == "ranvier.sources:Movie"
    assert name_of(json.JSONDecoder) == "json.decoder:JSONDecoder"
    assert find_class(label_of(Footprints)) is Footprints


def test_every_name_in_the_table_is_the_one_that_is_stored_today():
    names = [*version1.new_names().values()]
    assert len(set(names)) == len(names) > 150
    assert [name_of(look_up(name)) for name in names] == names
    assert {name.partition(":")[0] for name in names} <= set(surface.MODULES)


def test_no_public_node_or_its_payload_is_stored_under_the_name_of_a_file():
    things = [item.value for module in surface.MODULES for item in surface.items_of(module)]
    nodes = [kind for kind in things if isinstance(kind, type) and issubclass(kind, Node)]
    sent = [port._type for kind in nodes for port in kind._layout.outputs.values()]
    ours = [kind for kind in nodes + sent if kind.__module__.startswith("ranvier.")]
    assert {name_of(kind).partition(":")[0] for kind in ours} <= set(surface.MODULES)


def test_a_new_recording_holds_no_name_of_a_file(tmp_path):
    graph = Graph()
    graph.add("items", Items([Frame(np.zeros((2, 2)), 0, 0.0)]))
    launch(graph, engine="inline", record=tmp_path / "run").wait()
    assert Recording(tmp_path / "run").graph["nodes"]["items"]["class"] == "ranvier.pipeline:Items"
    assert b"ranvier.pipeline:Frame:" in (tmp_path / "run/logs/items.0.log").read_bytes()


@pytest.mark.parametrize(
    "plain, value",
    [
        ({"$": "name", "value": "ranvier.operators.calcium.nmf:OnlineNMF"}, OnlineNMF),
        ({"$": "name", "value": "ranvier.pipeline.graph:Graph.add"}, Graph.add),
        ({"$": "tuple", "value": [{"$": "name", "value": "json:loads"}]}, (json.loads,)),
        (
            [
                {
                    "$": "record",
                    "class": "ranvier.pipeline.stimulus:Stimulus",
                    "value": {"targets": [], "duration": None, "power": None},
                }
            ],
            None,
        ),
    ],
)
def test_version_1_parameters_and_initial_values_get_todays_names(tmp_path, plain, value):
    folder = shutil.copytree(ROOT / "tests/samples/v1/recording", tmp_path / "recording")
    stored = json.loads((folder / "run.json").read_text())
    stored["nodes"]["rig"]["parameters"]["extra"] = plain
    stored["edges"]["rig.activity->trigger.activity"]["initial"] = [plain]
    (folder / "run.json").write_text(json.dumps(stored))
    graph = Recording(folder).graph
    assert graph["nodes"]["trigger"]["class"] == "ranvier.operators.calcium:Trigger"
    changed = version1.upgrade_event(events.Changed(0.0, {"extra": plain}))
    for upgraded in (
        graph["nodes"]["rig"]["parameters"]["extra"],
        graph["edges"]["rig.activity->trigger.activity"]["initial"][0],
        changed.parameters["extra"],
    ):
        found = from_plain(upgraded)
        assert found == value if value else type(found[0]) is Stimulus


def test_a_version_1_snapshot_gets_todays_classes_and_fields():
    inner = [RECORD, "ranvier.operators.calcium.census:Census:dataclass:heirs", {"heirs": 1}]
    tree = [RECORD, "ranvier.operators.calcium.learner:Learner:dataclass:census", {"census": inner}]
    _, label, fields = version1.upgrade_event(events.Restored(0, events.Value(tree, []))).state.tree
    assert label == f"{name_of(Learner)}:dataclass:selection"
    assert fields["selection"][1] == "ranvier.operators.calcium:CellSelection:dataclass:heirs"


def test_version_1_names_the_clock_in_a_snapshot_and_the_cells_that_a_trigger_used(tmp_path):
    clock = [RECORD, "ranvier.pipeline.frame_clock:FrameClock:dataclass:", {}]
    upgraded = version1.upgrade_event(events.Restored(0, events.Value(clock, [])))
    assert upgraded.state.tree[1] == f"{name_of(FrameClock)}:dataclass:"
    folder = shutil.copytree(ROOT / "tests/samples/v1/recording", tmp_path / "recording")
    stored = json.loads((folder / "run.json").read_text())
    stored["nodes"]["trigger"]["outputs"]["_used"] = "CellsUsed"
    (folder / "run.json").write_text(json.dumps(stored))
    assert Recording(folder).describe().outputs(CellsUsed) == ["trigger._used"]
