"""One frozen description, the same from a graph, its run and its recording."""

import dataclasses
import itertools
import pickle

import numpy as np
import pytest
from conftest import ROOT

from ranvier.pipeline import (
    Activity,
    Frame,
    Graph,
    GraphError,
    Input,
    InputError,
    Latest,
    Map,
    Node,
    Output,
    every,
    launch,
    live,
    on,
)
from ranvier.pipeline.recording import Recording
from ranvier.sinks import Outcome


class Camera(Node):
    mask: np.ndarray
    gain: float = live(1.0)
    frames = Output[Frame]()

    def is_live(self):
        return True

    @every(0.005)
    def emit(self):
        self.frames.send(Frame(self.mask, self.stamp.seq, 0.0))


class Screen(Node):
    frames = Input[Frame]()

    @on(frames)
    def show(self, frame):
        pass


@pytest.fixture
def graph():
    graph = Graph()
    camera = graph.add("camera", Camera(np.eye(2)))
    copy = graph.add("copy", Map(dataclasses.replace), replicas=2)
    graph.connect(camera.frames, copy.inp)
    graph.connect(copy.out, graph.add("screen", Screen()).frames, Latest(2, max_age=1.0))
    return graph


def test_a_graph_its_run_and_its_recording_give_the_same_description(graph, tmp_path):
    with launch(graph, engine="inline", record=tmp_path / "run") as run:
        run.set("camera", gain=2.0)
    described = graph.describe()
    assert described == run.describe() == Recording(tmp_path / "run").describe()
    assert pickle.loads(pickle.dumps(described)) == described
    assert [*described.nodes] == ["camera", "copy#split", "copy#0", "copy#1", "copy", "screen"]
    camera = described.nodes["camera"]
    assert (camera.title, camera.live, camera.is_realtime) == ("Camera", ("gain",), True)
    assert camera.outputs == {"frames": "ranvier.pipeline:Frame"}
    np.testing.assert_array_equal(camera.parameters["mask"], np.eye(2))
    assert described.nodes["copy#0"].parameters["function"] == "dataclasses:replace"
    assert described.outputs(Frame) == ["camera.frames"]
    assert described.upstream("copy#0") == ["copy#0", "copy#split", "camera"]
    [last] = [edge for edge in described.edges if edge.target.node == "screen"]
    assert (last.name, last.policy) == ("copy.out->screen.frames", Latest(2, max_age=1.0))


def test_a_description_cannot_be_changed(graph):
    described = graph.describe()
    with pytest.raises(TypeError):
        described.nodes["other"] = described.nodes["camera"]
    with pytest.raises(dataclasses.FrozenInstanceError):
        described.nodes["camera"].process = "other"
    described.nodes["camera"].parameters["mask"][:] = 7
    assert described.nodes["camera"].parameters["mask"].max() == 1


def test_a_run_samples_an_output_and_lists_its_live_parameters(graph):
    with launch(graph, engine="inline") as run:
        run.set("camera", gain=2.0)
        assert run.live_parameters() == {"camera": {"gain": 2.0}}
        indices = [frame.index for frame in itertools.islice(run.sample("camera.frames", 0.2), 3)]
        with pytest.raises(GraphError, match=r"no output 'camera\.frame'.*camera\.frames"):
            run.sample("camera.frame", 1.0)
    assert indices[2] - indices[0] > 2


def test_a_run_asks_for_a_name_where_it_is_given_the_node_or_the_port(graph):
    camera = graph.placed["camera"].node
    with launch(graph, engine="inline") as run:
        with pytest.raises(GraphError, match=r"give the output by its name.*camera\.frames"):
            run.sample(camera.frames, 1.0)
        with pytest.raises(GraphError, match=r"give the node by its name.*Choose from: camera"):
            run.set(camera, gain=2.0)


def test_a_run_knows_nothing_of_a_node_that_was_added_after_its_launch(graph):
    with launch(graph, engine="inline") as run:
        graph.add("later", Camera(np.ones((2, 2))))
        assert run.live_parameters() == {"camera": {"gain": 1.0}}
        with pytest.raises(GraphError, match="there is no node 'later'"):
            run.set("later", gain=2.0)


def test_a_version_1_recording_is_described_in_todays_names():
    then, now = (Recording(ROOT / f"tests/samples/{v}/recording").describe() for v in ("v1", "v2"))
    assert then.outputs(Activity) == now.outputs(Activity) == ["rig.activity"]
    assert then.outputs(Outcome) == now.outputs(Outcome) != []
    assert then.nodes["trigger"].kind == "ranvier.operators.calcium:Trigger"
    assert "threshold" in then.nodes["trigger"].live


def test_replicas_fold_into_the_node_that_was_written(graph):
    described = graph.describe()
    written = described.without_replicas()
    assert [(name, node.title) for name, node in written.nodes.items()] == [
        ("camera", "Camera"),
        ("copy", "Map"),
        ("screen", "Screen"),
    ]
    assert sorted((str(edge.source), str(edge.target)) for edge in written.edges) == [
        ("camera.frames", "copy.inp"),
        ("copy.out", "screen.frames"),
    ]
    assert written.without_replicas() == written
    assert described.outputs() == ["camera.frames", "copy.out"], "a copy's own output is silent"


def test_other_parameters_go_into_a_copy_and_reach_every_replica(graph):
    described = graph.describe()
    changed = described.with_parameters({"camera": {"gain": 3.0}, "copy": {"function": abs}})
    assert [each.nodes["camera"].parameters["gain"] for each in (described, changed)] == [1, 3]
    assert changed.nodes["copy#1"].parameters["function"] == "builtins:abs"


def test_a_misspelt_node_or_a_name_that_is_not_in_a_list_is_refused(graph):
    with pytest.raises(InputError, match="Did you mean 'camera'"):
        graph.describe().with_parameters({"camra": {"gain": 3.0}})
    with pytest.raises(TypeError, match=r"as in \['camera'\]"):
        graph.describe().outputs(Frame, "camera")
