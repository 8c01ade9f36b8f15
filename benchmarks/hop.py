"""One hop between two processes: Ranvier beside ezmsg and Ray's compiled graph.

From a filled array in the sender to the receiver's handler, paced so that every wake-up is
cold. The contenders take turns, with fresh processes in each round, and the rounds are pooled.
"""

import argparse
import asyncio
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Size(NamedTuple):
    shape: tuple[int, ...]
    period: float
    messages: int
    """In each round, after those that warm up."""


SIZES = {
    "64 B": Size((32,), 0.005, 250),
    "512×512": Size((512, 512), 0.005, 250),
    "2048×2048": Size((2048, 2048), 0.02, 125),
}
WARM_UP = 35  # enough for each contender to have touched all of its buffers
ROOM = (8 << 20) + (1 << 16)
NOT_TORN_DOWN = []
"""A compiled graph's teardown can take a minute, so its process exits without one."""
OURS = ["Ranvier", "with `buffer`", "with `spin`", "with both"]
PEERS = ["ezmsg", "Ray's compiled graph"]


def schedule():
    """Each message's size."""
    return [size for size in SIZES.values() for _ in range(WARM_UP + size.messages)]


def new_arrays():
    return {size.shape: np.ones(size.shape, np.uint16) for size in SIZES.values()}


def time_ranvier(spin):
    """The delays of arrays in the sender's own memory, then of those from `Output.buffer`."""
    from ranvier.pipeline import Graph, Input, Node, Output, every, launch, on

    class Sender(Node):
        out = Output[tuple]()
        period = 0.0

        @every(lambda self: self.period)
        def emit(self):
            arrays = new_arrays()
            for size in schedule():
                self.period = size.period
                yield time.perf_counter(), arrays[size.shape]
            for size in schedule():
                self.period = size.period
                array = self.out.buffer(size.shape, np.uint16)
                array.fill(1)
                yield time.perf_counter(), array

    class Receiver(Node):
        inp = Input[tuple]()
        out = Output[list]()

        def setup(self):
            self.delays = []

        @on(inp)
        def receive(self, message):
            self.delays.append(time.perf_counter() - message[0])

        def flush(self):
            self.out.send(self.delays)

    graph = Graph()
    graph.chain(Sender(), receiver := graph.add("receiver", Receiver(), spin=spin))
    graph.tap(receiver.out)
    with launch(graph) as run:
        return np.reshape(run.tap(receiver.out).get(), (2, -1)).tolist()


def time_compiled_graph():
    from ranvier.pipeline.engines.ray.embedded import ensure_ray

    ensure_ray()
    import ray
    from ray.dag import InputNode

    @ray.remote(num_cpus=0)
    class Stage:
        def __init__(self):
            self.arrays = new_arrays()

        def pid(self):
            return os.getpid()

        def emit(self, shape):
            return time.perf_counter(), self.arrays[shape]

        def receive(self, message):
            return time.perf_counter() - message[0]

    sender, receiver, delays = Stage.remote(), Stage.remote(), []
    pids = os.getpid(), *ray.get([sender.pid.remote(), receiver.pid.remote()])
    with InputNode() as tick:
        dag = receiver.receive.bind(sender.emit.bind(tick))
    # With the usual ten in flight, the largest would not fit in the embedded object store.
    compiled = dag.experimental_compile(_buffer_size_bytes=ROOM, _max_inflight_executions=2)
    NOT_TORN_DOWN.append(compiled)
    for size in schedule():
        delays.append(ray.get(compiled.execute(size.shape), timeout=120))
        time.sleep(size.period)
    for pid in pids:
        for semaphore in Path("/dev/shm").glob(f"sem.???{pid}-*"):  # which Ray would leave behind
            semaphore.unlink()
    return delays


def time_ezmsg():
    import ezmsg.core as ez

    folder = tempfile.TemporaryDirectory()
    results, delays, sizes = Path(folder.name, "delays.json"), [], schedule()

    class Sender(ez.Unit):
        # With room for the largest from the start, so that its shared memory need not regrow.
        OUT = ez.OutputStream(tuple, buf_size=ROOM)

        @ez.publisher(OUT)
        async def emit(self) -> AsyncGenerator:
            arrays = new_arrays()
            for size in sizes:
                await asyncio.sleep(size.period)
                yield self.OUT, (time.perf_counter(), arrays[size.shape])

    class Receiver(ez.Unit):
        INP = ez.InputStream(tuple)

        @ez.subscriber(INP)
        async def receive(self, message) -> None:
            delays.append(time.perf_counter() - message[0])
            if len(delays) == len(sizes):
                results.write_text(json.dumps(delays))
                raise ez.NormalTermination

    sender, receiver = Sender(), Receiver()
    ez.run(
        SENDER=sender,
        RECEIVER=receiver,
        connections=[(sender.OUT, receiver.INP)],
        process_components=[sender, receiver],
    )
    with folder:
        return json.loads(results.read_text())


def on_ray():
    """These share one start of Ray, which is gone before ezmsg has its turn."""
    ours = dict(zip(OURS, time_ranvier(spin=0) + time_ranvier(spin=0.1), strict=True))
    return ours | {PEERS[1]: time_compiled_graph()}


TURNS = {"ray": on_ray, "ezmsg": lambda: {PEERS[0]: time_ezmsg()}}


def take_turn(name):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "delays.json")
        command = [sys.executable, __file__, "--turn", name, out]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return json.loads(out.read_text())


def percentiles(rounds):
    """The p50 and p99 of each size, in µs."""
    ends = np.cumsum([WARM_UP + size.messages for size in SIZES.values()])
    parts = np.split(1e6 * np.array(rounds), ends[:-1], axis=1)
    return np.array([np.percentile(part[:, WARM_UP:], [50, 99]) for part in parts])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turn:
        Path(options.turn[1]).write_text(json.dumps(TURNS[options.turn[0]]()))
        os._exit(0)
    if not importlib.util.find_spec("ezmsg"):
        sys.exit('hop.py needs ezmsg: run pip install ".[benchmarks]"')
    rounds = [take_turn("ray") | take_turn("ezmsg") for _ in range(options.rounds)]
    figures = {name: percentiles([each[name] for each in rounds]) for name in OURS + PEERS}
    best = np.min([figures[name][:, 0] for name in PEERS], axis=0)
    print("| |", " | ".join(SIZES), "|\n|---|---|---|---|")
    for name, rows in figures.items():
        cells = [
            f"{p50:,.0f} / {p99:,.0f}" + (f" ({p50 / peer:.2f})" if name in OURS else "")
            for (p50, p99), peer in zip(rows, best, strict=True)
        ]
        print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
