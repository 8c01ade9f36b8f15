"""A Ray whose private parts have changed. `ray.init` is replaced, so no Ray starts here."""

from types import SimpleNamespace

import pytest
import ray
from ray import _raylet
from ray._private import node, ray_constants, ray_logging, worker

from ranvier.pipeline import RanvierError
from ranvier.pipeline.engines.ray import private


@pytest.fixture
def starts(monkeypatch):
    """For each call of `ray.init`, whether Ray would have bound the machine's outward address."""
    calls = []
    monkeypatch.setattr(ray, "init", lambda **_: calls.append(ray_constants.ENABLE_RAY_CLUSTER))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    # The other tests' Ray keeps its settings and its token.
    monkeypatch.setattr(_raylet, "Config", SimpleNamespace(initialize=lambda _: None))
    loader = SimpleNamespace(instance=lambda: SimpleNamespace(reset_cache=lambda: None))
    monkeypatch.setattr(_raylet, "AuthenticationTokenLoader", loader)
    return calls


@pytest.mark.parametrize(
    "owner, name",
    [
        (ray_constants, "ENABLE_RAY_CLUSTER"),
        (_raylet, "Config"),
        (_raylet, "AuthenticationTokenLoader"),
    ],
)
def test_ray_is_not_started_without_its_guards(starts, monkeypatch, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(RanvierError, match=f"{name}.*install the version of Ray"):
        private.start("unused")
    assert not starts


def test_polish_that_cannot_be_done_is_only_logged(starts, monkeypatch, caplog):
    start_monitor = node.Node.start_monitor
    with monkeypatch.context() as changed:
        changed.delattr(ray_logging, "RAY_DEDUP_LOGS")
        changed.delattr(node.Node, "start_api_server")
        changed.setattr(worker, "_global_node", SimpleNamespace())
        private.start("unused")
        private.adjust_processes(lambda process: None)
    assert starts == [False]
    assert caplog.text.count("The run goes on") == 3
    assert node.Node.start_monitor is start_monitor
