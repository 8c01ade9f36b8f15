"""Killing random processes of a graph under load, for a test and for a benchmark."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from graph_kit import PATIENCE, until

from ranvier.pipeline import Graph, Input, Latest, Node, Output, every, launch, on
from ranvier.pipeline.model.node import context_of


class Mortal(Node):
    folder: Path
    inp = Input[np.ndarray](optional=True)
    model = Input[np.ndarray](optional=True)
    out = Output[np.ndarray]()
    models = Output[np.ndarray](retain=True)

    def setup(self):
        self.handled = 0
        (self.folder / f"{context_of(self).name}.{context_of(self).life}.{os.getpid()}.pid").touch()

    @on(inp)
    def pass_on(self, frame):
        assert (frame[::997] == self.stamp.seq).all(), "a torn frame"
        self.handled += 1
        self.out.send(frame)
        if self.handled % 50 == 0:
            self.models.send(np.full(5000, self.handled))

    @on(model)
    def swap(self, model):
        assert (model == model[0]).all(), "a torn model"

    def snapshot(self):
        return self.handled

    def restore(self, state):
        self.handled = state


class Scope(Mortal):
    snapshot = Node.snapshot

    @every(0.002)
    def emit(self):
        self.out.send(np.full(16_384, self.stamp.seq))


class Laser(Mortal):
    def pass_on(self, frame):
        with (self.folder / "fired").open("a") as file:
            print(self.stamp.restarts, self.stamp.seq, file=file)


class Outcome(NamedTuple):
    faults: list[str]
    """Broken promises."""
    recoveries: list[float]
    """Seconds from each kill until the node ran again."""
    stats: object


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_chaos(folder, kills, pick):
    """A third of the kills come two at once."""
    graph = Graph()
    kinds = {"scope": Scope, "cells": Mortal, "learner": Mortal, "laser": Laser}
    nodes = {name: graph.add(name, kind(folder), restarts=kills) for name, kind in kinds.items()}
    scope, cells, learner, laser = nodes.values()
    graph.connect(scope.out, cells.inp)
    graph.connect(cells.out, laser.inp)
    graph.connect(cells.out, learner.inp, Latest(4))
    graph.feedback(learner.models, cells.model)
    segments, recoveries, lives = set(Path("/dev/shm").iterdir()), [], dict.fromkeys(nodes, 0)

    def is_back(name):
        faults = run.stats().nodes[name].faults
        return len(faults) == lives[name] and faults[-1].recovery

    with launch(graph) as run:
        while len(recoveries) < kills:
            time.sleep(pick.uniform(0, 0.3))
            victims = pick.sample(list(nodes), pick.choice([1, 1, 1, 1, 2]))
            killed = time.perf_counter()
            for name in victims:
                [marker] = folder.glob(f"{name}.{lives[name]}.*.pid")
                psutil.Process(int(marker.name.split(".")[2])).kill()
                lives[name] += 1
            for name in victims:
                while not is_back(name):
                    assert time.perf_counter() < killed + PATIENCE, f"{name} did not come back"
                    time.sleep(0.1)
                fault = run.stats().nodes[name].faults[-1]
                recoveries.append(fault.time + fault.recovery - killed)
        before = run.stats().nodes["laser"].busy.count
        until(lambda: run.stats().nodes["laser"].busy.count > before + 20)
    stats, faults = run.stats(), []
    for name, edge in stats.edges.items():
        if edge.sent != edge.delivered + edge.dropped:
            faults.append(f"{name} does not add up: {edge}")
    fired = [tuple(map(int, line.split())) for line in (folder / "fired").read_text().splitlines()]
    if fired != sorted(set(fired)):
        faults.append("a stimulus fired twice or out of order")
    # An independent count: whatever fired was delivered, or died with the laser's process.
    edge = stats.edges["cells.out->laser.inp"]
    if not edge.delivered - lives["laser"] <= len(fired) <= edge.delivered + edge.reasons["lost"]:
        faults.append(f"{len(fired)} stimuli fired, against {edge}")
    pids = [int(marker.name.split(".")[2]) for marker in folder.glob("*.pid")]
    until(lambda: all(map(is_gone, pids)))
    if left := [p for p in set(Path("/dev/shm").iterdir()) - segments if "ranvier" in p.name]:
        faults.append(f"left behind: {left}")
    return Outcome(faults, recoveries, stats)
