"""Nodes for the graph files of the tests of how commands end."""

import signal
import sys
import threading

import numpy as np

from ranvier.pipeline import Frame, Input, Node, Output, Stimulus, every, notice, on
from ranvier.sinks import Writer


class Camera(Node):
    count: int = 5
    side: int = 16
    period: float = 0.001
    live: bool = True
    frames = Output[Frame]()

    def is_live(self):
        return self.live

    @every(lambda self: self.period)
    def acquire(self):
        for index in range(self.count):
            yield Frame(np.full((self.side, self.side), index, np.uint16), index)


class Aim(Node):
    """Asks for a stimulus at each frame, and does `deed` at the third."""

    deed: str = ""
    frames = Input[Frame]()
    stimuli = Output[Stimulus]()

    def setup(self):
        if self.deed == "no setup":
            raise OSError("the port is taken")

    def flush(self):
        if self.deed == "no flush":
            raise OSError("no frame came")

    @on(frames)
    def aim(self, frame):
        if frame.index == 2:
            self._do()
        self.stimuli.send(Stimulus(((1.0, 2.0),)))

    def _do(self):
        if self.deed.startswith("SIG"):
            signal.pthread_kill(threading.main_thread().ident, getattr(signal, self.deed))
        elif self.deed == "fail":
            raise ValueError("bad \x1b[2J frame")
        elif self.deed == "talk":
            print("red \x1b[31m")
            notice("a \x1b]0;title\x07 guess")
        elif self.deed == "flood":
            for _ in range(1200):
                print("x" * 10_000)
                print("y" * 100, file=sys.stderr)


class Tally(Writer):
    """Names its file as text, and not as a Path."""

    path: str
    frames = Input[Frame]()

    def products(self):
        return [self.path]

    @on(frames)
    def write(self, frame):
        with open(self.path, "a") as file:
            print(frame.index, file=file)
