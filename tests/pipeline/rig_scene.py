"""A loop from ZeroMQ to a laser, whose frames say where it is to stall. test_signals.py runs it."""

import os
import sys
import time
from pathlib import Path

from ranvier.pipeline import Frame, Graph, Input, Node, Output, Queue, launch, on
from ranvier.sinks import Actuator
from ranvier.sources import ZmqSource

PULSE, DEADLINE, STALL = 0.02, 0.25, 1.5
PLAIN, LONG_PULSE, SLOW_HANDLER, SLOW_DEVICE, SLOW_DISK = range(5)


class Source(ZmqSource):
    def setup(self):
        Path("source.pid").write_text(str(os.getpid()))
        super().setup()


class Decide(Node):
    frames = Input[Frame]()
    commands = Output[tuple]()

    @on(frames)
    def decide(self, frame):
        kind = int(frame.pixels[0, 0])
        self.commands.send((frame.index, kind))
        if kind == SLOW_HANDLER:
            time.sleep(STALL)


class Laser(Actuator):
    def open_device(self):
        Path("laser.pid").write_text(str(os.getpid()))
        self._line = os.open("line", os.O_WRONLY)
        self._stalls = []
        file, flush = self._log._file, self._log._file.flush
        file.flush = lambda: (self._stalls and time.sleep(self._stalls.pop()), flush())

    def on_time(self, command):
        return 600 if command[1] == LONG_PULSE else PULSE

    def apply(self, command):
        os.write(self._line, b"%d\n" % command[0])
        if command[1] == SLOW_DEVICE:
            time.sleep(STALL)
        elif command[1] == SLOW_DISK:
            self._stalls.append(STALL)

    def make_safe(self):
        os.write(self._line, b"off\n")


class Writer(Node):
    frames = Input[Frame]()

    def setup(self):
        self._count = 0

    @on(frames)
    def count(self, frame):
        self._count += 1

    def flush(self):
        Path("results").write_text(str(self._count))


if __name__ == "__main__":
    graph = Graph()
    source = graph.add("source", Source("ipc://frames"))
    decide = graph.add("decide", Decide(), process="analysis")
    writer = graph.add("writer", Writer(), process="analysis")
    laser = graph.add("laser", Laser(deadline=DEADLINE, max_rate=1000, log="log.csv"))
    graph.connect(source.frames, decide.frames, Queue(10_000))
    graph.connect(source.frames, writer.frames, Queue(10_000))
    graph.connect(decide.commands, laser.commands, Queue(10_000))
    with launch(graph, engine=sys.argv[1]) as run:
        run.wait()
