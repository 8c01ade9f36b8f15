"""One hop between two hosts: Ranvier beside bare ZeroMQ with CURVE, and Ray actor calls.

The hosts are network namespaces of this machine. Latency runs from an array in the sender's memory
to the receiver's code, paced so that every wake-up is cold. The contenders take turns.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).absolute().parent.parent / "tests"))

from cluster_kit import ADDRESS, CLOCK_OFFSET, SERVER, Cluster, isolated, obstacle

SHAPES = {"64 B": (32,), "512x512": (512, 512)}
WARM_UP, PACED, FLOOD, PERIOD, ROUNDS = 30, 300, 500, 0.005, 3
TOTAL = WARM_UP + PACED + FLOOD


def schedule():
    """Paced messages for latency, then a flood for throughput."""
    for number in range(TOTAL):
        if number < WARM_UP + PACED:
            time.sleep(PERIOD)
        yield time.perf_counter()


def arrival(sent):
    """The kernel's offset between the two clocks is known exactly, so no estimate is involved."""
    return sent, time.perf_counter() - CLOCK_OFFSET


def time_ranvier(shape):
    from ranvier.pipeline import Graph, Input, Node, Output, every, launch, on

    class Sender(Node):
        out = Output[tuple]()

        def setup(self):
            self.sent = 0

        @every(lambda self: PERIOD * (self.sent < WARM_UP + PACED))
        def emit(self):
            array = np.ones(shape, np.uint16)
            for self.sent in range(TOTAL):
                yield time.perf_counter(), array

    class Receiver(Node):
        inp = Input[tuple]()
        out = Output[tuple]()

        def setup(self):
            self.times = []

        @on(inp)
        def receive(self, message):
            self.times.append(arrival(message[0]))

        def flush(self):
            from ranvier.pipeline.base.stamp import LauncherClock

            self.out.send((self.times, LauncherClock.offset + CLOCK_OFFSET))

    graph = Graph()
    graph.chain(Sender(), receiver := graph.add("receiver", Receiver(), host="server"))
    graph.tap(receiver.out)
    with launch(graph, address=ADDRESS) as run:
        times, error = run.tap(receiver.out).get()
    print(f"(the estimated clock offset was off by {1e6 * error:.0f} µs)", file=sys.stderr)
    return times


def on_server(code):
    import ray

    [server] = [node["NodeID"] for node in ray.nodes() if node["NodeManagerAddress"] == SERVER]
    return ray.remote(num_cpus=0, label_selector={"ray.io/node-id": server})(code).remote()


def time_zeromq(shape):
    import ray
    import zmq

    public, secret = zmq.curve_keypair()

    class Receiver:
        def bind(self):
            self.socket = zmq.Context.instance().socket(zmq.PULL)
            self.socket.curve_server, self.socket.curve_secretkey = True, secret
            return self.socket.bind_to_random_port(f"tcp://{SERVER}")

        def run(self):
            times = []
            for _ in range(TOTAL):
                sent = np.frombuffer(self.socket.recv())[0]
                np.frombuffer(self.socket.recv(), np.uint16).reshape(shape)
                times.append(arrival(sent))
            return times

    receiver, array = on_server(Receiver), np.ones(shape, np.uint16)
    with zmq.Context.instance().socket(zmq.PUSH) as socket:
        socket.curve_serverkey = public
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.connect(f"tcp://{SERVER}:{ray.get(receiver.bind.remote())}")
        times = receiver.run.remote()
        for sent in schedule():
            socket.send(np.float64(sent).tobytes(), zmq.SNDMORE)
            socket.send(array)
        return ray.get(times)


def time_actor_calls(shape):
    import ray

    class Receiver:
        def receive(self, sent, array):
            return arrival(sent)

    receiver, array, answers = on_server(Receiver), np.ones(shape, np.uint16), []
    ray.get(receiver.receive.remote(0, array))
    for sent in schedule():
        answers.append(receiver.receive.remote(sent, array))
        if len(answers) > 8:  # as many on their way as in a Queue
            ray.wait([answers[-9]])
    return ray.get(answers)


CONTENDERS = {"Ranvier": time_ranvier, "ZeroMQ": time_zeromq, "Ray calls": time_actor_calls}


def figures(times):
    sent, arrived = np.transpose(times)
    delays = 1e6 * (arrived - sent)[WARM_UP : WARM_UP + PACED]
    return *np.percentile(delays, [50, 99]), FLOOD / (arrived[-1] - sent[-FLOOD])


def main():
    _cluster = Cluster()
    print("| Payload |", " | ".join(CONTENDERS), "| p50 against ZeroMQ |")
    for size, shape in SHAPES.items():
        rounds = [[figures(run(shape)) for run in CONTENDERS.values()] for _ in range(ROUNDS)]
        medians = np.median(rounds, axis=0)
        cells = " | ".join("{:.0f} / {:.0f} µs, {:.0f}/s".format(*row) for row in medians)
        print(f"| {size} | {cells} | {medians[0, 0] / medians[1, 0]:.2f} |", flush=True)


if __name__ == "__main__":
    if os.getpid() == 1:
        main()
    else:
        sys.exit(obstacle() or isolated(__file__).returncode)
