"""What test_cluster.py runs on two hosts. Each scene prints its name once it has passed."""

import os
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from cluster_kit import ADDRESS, CLOCK_OFFSET, Cluster
from graph_kit import PATIENCE, Count, Relay, balanced, until

from ranvier.pipeline import Graph, GraphError, Latest, launch
from ranvier.pipeline.recording import Recording, replay


@dataclass
class Picture:
    pixels: np.ndarray
    extra: tuple

    def number(self):
        return int(self.pixels[0, 0])


def take_picture(number):
    return Picture(np.full((2 + number % 2 * 300, 200), number), (np.arange(number % 3), "é"))


class Camera(Relay):
    """Every other large picture goes through a buffer."""

    def is_external(self):
        return False

    def relay(self, number):
        picture = take_picture(number)
        if number % 4 == 1:
            pixels, picture.pixels = picture.pixels, self.out.buffer(picture.pixels.shape, int)
            picture.pixels[:] = pixels
        self.out.send(picture)


class Shutter(Relay):
    """Numbers what it handles, and notes each time that it goes safe."""

    diary: Path

    def setup(self):
        self.handled = 0

    def relay(self, message):
        self.handled += 1
        self.out.send((message, self.handled))

    def snapshot(self):
        return self.handled

    def restore(self, state):
        self.handled = state

    def teardown(self):
        with self.diary.open("a") as file:
            print("safe", file=file)


class Witness(Relay):
    def is_external(self):
        return True

    def relay(self, picture):
        assert isinstance(picture, Picture)
        place = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")
        self.out.send((picture, place, self.stamp.age, time.perf_counter()))


def edges_clocks_and_recording(cluster, folder):
    graph = Graph()
    source = graph.add("source", Count(100, period=0.005), process="rig")
    camera = graph.add("camera", Camera(), process="rig")
    witness = graph.add("witness", Witness(), gpus=1, process="server")
    slow = graph.add("slow", Relay(delay=0.02), gpus=1, process="server")
    back = graph.add("back", Relay(), process="rig")
    graph.chain(source, camera, witness)
    graph.connect(witness.out, back.inp, Latest(200, max_age=30))
    graph.connect(camera.out, slow.inp, Latest())
    graph.tap(back.out), graph.tap(witness.out)
    with launch(graph, address=ADDRESS, record=folder / "rig-only/run") as run:
        run.wait(PATIENCE)
    edges, seen = balanced(run).edges, list(run.tap(back.out))
    assert len(seen) == len(list(run.tap(witness.out))) == 100
    for number, (picture, place, age, their_time) in enumerate(seen):
        np.testing.assert_equal(vars(picture), vars(take_picture(number)))
        assert (picture.number(), place) == (number, ("server", "0"))
        assert -0.005 < age < 30
        assert abs(their_time - time.perf_counter() - CLOCK_OFFSET) < 100
    assert 0 < run.tap(back.out).stamp.age < 100
    assert edges["camera.out->slow.inp"].reasons["replaced"]
    assert len(list(Recording(folder / "rig-only/run").messages("witness.out"))) == 100
    outcome = replay(folder / "rig-only/run", graph=graph)
    assert (outcome.difference, outcome.cut_short, outcome.sent["back.out"]) == (None, [], 100)


def refusals(cluster, folder):
    for options, words in [
        ({"host": "sever"}, "Did you mean 'server'"),
        ({"host": "server", "gpus": 2}, r"2 GPU\(s\), but server has . of 1 free"),
    ]:
        graph = Graph()
        graph.add("node", Count(1), **options)
        with pytest.raises(GraphError, match=words):
            launch(graph, address=ADDRESS)


def a_cut_link_and_a_lost_host(cluster, folder):
    graph = Graph()
    source = graph.add("source", Count(period=0.01, cannot_wait=True), process="rig")
    shutter = graph.add("shutter", Shutter(diary=folder / "diary"), host="server", restarts=3)
    graph.chain(source, shutter, last := graph.add("last", Relay(), process="rig"))
    graph.tap(last.out, size=100_000)

    def flows(restarts):
        until(
            lambda: sum(bool(f.recovery) for f in run.stats().nodes["shutter"].faults) >= restarts
        )
        before = run.stats().nodes["last"].busy.count
        until(lambda: run.stats().nodes["last"].busy.count > before + 20)

    with launch(graph, address=ADDRESS) as run:
        flows(restarts=0)
        with cluster.link_cut():
            time.sleep(0.5)
        flows(restarts=0)
        assert not run.stats().nodes["shutter"].faults, "a short break is no fault"
        with cluster.link_cut():
            until(lambda: run.stats().nodes["shutter"].faults)
            assert (folder / "diary").read_text() == "safe\n"
        flows(restarts=1)
        cluster.kill_server()
        cluster.start_server()
        flows(restarts=2)
    print(run.stats().nodes["shutter"].faults, file=sys.stderr)
    numbers, handled = zip(*run.tap(last.out), strict=True)
    assert list(numbers) == sorted(set(numbers))
    assert handled.count(1) == 1, "it came back without its snapshot"
    for edge in run.stats().edges.values():
        assert edge.sent == edge.delivered + edge.dropped


SCENES = [edges_clocks_and_recording, refusals, a_cut_link_and_a_lost_host]

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "rig-only").mkdir()
    cluster = Cluster(hidden=folder / "rig-only")
    for scene in SCENES:
        scene(cluster, folder)
        print("passed", scene.__name__, flush=True)
