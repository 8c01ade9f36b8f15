"""One hop between two processes: Ranvier beside ezmsg and Ray's compiled graph.

From an array in the sender's memory to the receiver's handler, paced so that every wake-up is
cold. The contenders take turns, each in a fresh process, and the median round is reported.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path

import numpy as np

SHAPES = {"64 B": (32,), "512x512": (512, 512), "2048x2048": (2048, 2048)}
WARM_UP, MESSAGES = 50, 500


def period_for(shape):
    return 0.02 if np.prod(shape) > 1 << 20 else 0.005


def time_ranvier(shape):
    from ranvier.pipeline import Graph, Input, Node, Output, every, launch, on

    class Sender(Node):
        out = Output[tuple]()

        @every(period_for(shape))
        def emit(self):
            array = np.ones(shape, np.uint16)
            for _ in range(WARM_UP + MESSAGES):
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
    graph.chain(Sender(), receiver := Receiver())
    graph.tap(receiver.out)
    with launch(graph) as run:
        return run.tap(receiver.out).get()


def time_compiled_graph(shape):
    from ranvier.pipeline.engines.embedded_ray import ensure_ray

    ensure_ray()
    import ray
    from ray.dag import InputNode

    @ray.remote(num_cpus=0)
    class Stage:
        def __init__(self):
            self.array = np.ones(shape, np.uint16)

        def emit(self, _):
            return time.perf_counter(), self.array

        def receive(self, message):
            return time.perf_counter() - message[0]

    sender, receiver = Stage.remote(), Stage.remote()
    with InputNode() as tick:
        dag = receiver.receive.bind(sender.emit.bind(tick))
    compiled = dag.experimental_compile(_buffer_size_bytes=int(2 * np.prod(shape)) + (1 << 16))
    delays = []
    for _ in range(WARM_UP + MESSAGES):
        delays.append(ray.get(compiled.execute(0)))
        time.sleep(period_for(shape))
    compiled.teardown()
    return delays


def time_ezmsg(shape):
    import ezmsg.core as ez

    folder = tempfile.TemporaryDirectory()
    results = Path(folder.name, "delays.json")

    class Sender(ez.Unit):
        OUT = ez.OutputStream(tuple)

        @ez.publisher(OUT)
        async def emit(self) -> AsyncGenerator:
            array = np.ones(shape, np.uint16)
            while True:
                await asyncio.sleep(period_for(shape))
                yield self.OUT, (time.perf_counter(), array)

    delays = []

    class Receiver(ez.Unit):
        INP = ez.InputStream(tuple)

        @ez.subscriber(INP)
        async def receive(self, message) -> None:
            delays.append(time.perf_counter() - message[0])
            if len(delays) == WARM_UP + MESSAGES:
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


CONTENDERS = {"ranvier": time_ranvier, "ezmsg": time_ezmsg, "compiled graph": time_compiled_graph}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=CONTENDERS, help="time this one, in this process")
    options = parser.parse_args()
    if options.only:
        delays = CONTENDERS[options.only](SHAPES[options.sizes[0]])[WARM_UP:]
        print("microseconds", *1e6 * np.percentile(delays, [50, 99]))
        return
    print("| Payload |", " | ".join(CONTENDERS), "| p50 against the better peer |")
    for size in options.sizes:
        rounds = [[measure(name, size) for name in CONTENDERS] for _ in range(options.rounds)]
        ours, *peers = medians = np.median(rounds, axis=0)
        cells = " | ".join(f"{p50:.0f} / {p99:.0f}" for p50, p99 in medians)
        print(f"| {size} | {cells} | {ours[0] / min(p[0] for p in peers):.2f} |", flush=True)


def measure(name, size):
    command = [sys.executable, __file__, "--only", name, "--sizes", size]
    lines = subprocess.check_output(command, text=True).splitlines()
    [line] = [line for line in lines if line.startswith("microseconds")]
    return [float(word) for word in line.split()[1:]]


if __name__ == "__main__":
    main()
