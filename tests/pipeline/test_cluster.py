"""One graph on two hosts, and the locks on the edges between them."""

import socket

import cluster_kit
import cluster_scenes
import pytest
import zmq
from graph_kit import PATIENCE

from ranvier.pipeline import Graph, GraphError, InputError, Items, launch
from ranvier.pipeline.engines.ray.embedded import _knock
from ranvier.pipeline.transport import remote


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    if reason := cluster_kit.obstacle():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("cluster")
    return cluster_kit.isolated(
        cluster_scenes.__file__, folder, capture_output=True, text=True, timeout=220
    )


@pytest.mark.parametrize("scene", [scene.__name__ for scene in cluster_scenes.SCENES])
def test_on_two_hosts(played, scene):
    assert f"passed {scene}\n" in played.stdout, played.stderr[-4000:]


def test_a_peer_without_the_key_gets_nothing_in_or_out():
    keys = remote.new_keys()
    ours, door = remote.listen(keys, "127.0.0.1")
    with ours, zmq.Context() as context:
        strangers = [context.socket(zmq.DEALER) for _ in range(2)]
        # The first speaks in the clear. The second knows the public key, but not the secret one.
        strangers[1].curve_publickey, strangers[1].curve_secretkey = zmq.curve_keypair()
        strangers[1].curve_serverkey = keys.public
        for stranger in strangers:
            stranger.linger = 0
            stranger.connect(f"tcp://{door.ip}:{door.port}")
            stranger.send(b"stimulate")
        assert not ours.poll(300)
        assert not remote.send_or_fail(ours, b"frame")
        with remote.call(keys, door, PATIENCE) as friend:
            remote.await_caller(ours, PATIENCE)
            for _ in range(6):
                ours.send(b"frame")
            assert [friend.recv() for _ in range(6)] == [b"frame"] * 6
        assert not any(stranger.poll(0) for stranger in strangers)
        for stranger in strangers:
            stranger.close()


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Ray cluster answers"):
            _knock(f"127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(InputError, match="HOST:PORT"):
        _knock("ray://head")
    graph = Graph()
    graph.add("items", Items([1]))
    with pytest.raises(GraphError, match="takes no address"):
        launch(graph, engine="inline", address="auto")
