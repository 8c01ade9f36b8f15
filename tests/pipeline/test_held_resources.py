"""What a node puts on `resources_of` is released on every way out."""

import pytest

from ranvier.pipeline import Graph, Node, NodeError, Output, every, launch, resources_of

EVENTS: list[str] = []


class Holder(Node):
    fails_in: str = ""
    out = Output[int]()

    def setup(self):
        resources_of(self).callback(EVENTS.append, "first released")
        self._reach("setup")
        resources_of(self).callback(EVENTS.append, "second released")

    @every(0)
    def tick(self):
        self._reach("tick")
        self.finish()

    def teardown(self):
        self._reach("teardown")

    def _reach(self, step):
        EVENTS.append(step)
        if step == self.fails_in:
            raise OSError(f"no {step}")


WHOLE_LIFE = ["setup", "tick", "teardown", "second released", "first released"]


def run(node, **placement):
    EVENTS.clear()
    graph = Graph()
    graph.add("holder", node, **placement)
    launch(graph, engine="inline").wait()


def test_resources_are_released_after_teardown_the_last_first():
    run(Holder())
    assert EVENTS == WHOLE_LIFE


@pytest.mark.parametrize(
    "step, events",
    [
        ("setup", ["setup", "teardown", "first released"]),
        ("tick", WHOLE_LIFE),
        ("teardown", WHOLE_LIFE),
    ],
)
def test_resources_are_released_after_a_failure(step, events):
    with pytest.raises(NodeError, match=f"no {step}"):
        run(Holder(step))
    assert events == EVENTS


@pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")
def test_resources_are_released_before_a_restart():
    with pytest.raises(NodeError, match="no tick"):
        run(Holder("tick"), restarts=1)
    assert EVENTS == WHOLE_LIFE * 2
