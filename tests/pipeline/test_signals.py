"""Signals, stalls and backlogs, as the device sees them."""

import contextlib
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest
import rig_scene
import zmq
from graph_kit import PATIENCE, Count, until
from rig_scene import DEADLINE, LONG_PULSE, PLAIN, PULSE, STALL

from ranvier.pipeline import Graph, launch
from ranvier.pipeline.runtime import signals
from ranvier.pipeline.runtime.worker import Worker
from ranvier.sinks.actuators.log import read_log

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs job control and /proc")
SLACK = 1.0
"""For a loaded machine. Each stall is longer than this and the deadline together."""


class Rig:
    """The camera and the laser of a loop that runs in another process."""

    def __init__(self, folder, engine, stack):
        self.folder, self.taken, self.kinds, self.seen = folder, [], [], []
        self.socket = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.XPUB))
        self.socket.linger = 0
        self.socket.bind(f"ipc://{folder}/frames")
        os.mkfifo(folder / "line")
        self.watcher = threading.Thread(target=self._watch_line, daemon=True)
        self.watcher.start()
        command = [sys.executable, rig_scene.__file__, engine]
        self.process = stack.enter_context(psutil.Popen(command, cwd=folder, process_group=0))
        stack.callback(lambda: self.process.poll() is None and self.process.kill())
        assert self.socket.poll(1000 * PATIENCE)

    def _watch_line(self):
        with (self.folder / "line").open() as line:
            for word in line:
                self.seen.append((time.perf_counter(), None if word == "off\n" else int(word)))

    def pid(self, node):
        return int((self.folder / f"{node}.pid").read_text())

    def take(self, kind=PLAIN):
        time.sleep(0.03)
        self.taken.append(time.perf_counter())
        self.kinds.append(kind)
        header = {"version": 1, "dtype": "uint8", "shape": [1, 1], "index": len(self.taken) - 1}
        return [json.dumps(header | {"time": self.taken[-1] + 1234}).encode(), bytes([kind])]

    def stream(self, seconds):
        for _ in range(round(seconds / 0.03)):
            self.socket.send_multipart(self.take())

    def fire(self, kind=PLAIN):
        """Send such frames until one of them has turned the laser on."""
        first = len(self.taken)

        def has_fired():
            self.socket.send_multipart(self.take(kind))
            time.sleep(0.1)
            return any(frame is not None and frame >= first for _, frame in self.seen)

        until(has_fired)

    def is_off(self):
        return self.seen[-1][1] is None

    def stall(self, kind):
        if kind == rig_scene.SLOW_HANDLER:  # on the inline engine, its own command comes too late
            self.socket.send_multipart(self.take(kind))
        else:
            self.fire(kind)
        self.stream(STALL)

    def hold_back(self):
        for message in [self.take() for _ in range(round(STALL / 0.03))]:
            self.socket.send_multipart(message)

    def freeze_source(self):
        until(self.is_off)
        os.kill(self.pid("source"), signal.SIGSTOP)
        self.stream(STALL)
        os.kill(self.pid("source"), signal.SIGCONT)

    def suspend(self, pid):
        self.fire(LONG_PULSE)
        os.kill(pid, signal.SIGTSTP)
        until(lambda: psutil.Process(abs(pid)).status() == psutil.STATUS_STOPPED)
        until(self.is_off)
        pulses = sum(frame is not None for _, frame in self.seen)
        self.stream(0.3)
        assert sum(frame is not None for _, frame in self.seen) == pulses
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(("engine", "seed"), [("inline", 1), ("ray", 2)])
def test_no_pulse_is_late_overlong_or_unlogged(engine, seed, tmp_path_factory):
    pick = random.Random(int(os.environ.get("RANVIER_SEED", seed)))
    with contextlib.ExitStack() as stack:
        rig = Rig(tmp_path_factory.mktemp("rig"), engine, stack)
        until(lambda: rig.seen)
        rig.stream(0.5)
        rig.fire()
        family = rig.process.children(recursive=True)
        events = [
            lambda: rig.stall(rig_scene.SLOW_HANDLER),
            lambda: rig.stall(rig_scene.SLOW_DEVICE),
            lambda: rig.stall(rig_scene.SLOW_DISK),
            rig.hold_back,
            lambda: rig.suspend(-rig.process.pid),
            lambda: rig.suspend(rig.pid("laser")),
            *[rig.freeze_source] * (engine == "ray"),
        ]
        for event in pick.sample(events, len(events)):
            rig.stream(pick.uniform(0, 0.2))
            event()
            rig.fire()  # the loop has recovered

        rig.fire(LONG_PULSE)
        everyone = [rig.process.pid, *(each.pid for each in family)]
        choices = [[rig.process.pid], [-rig.process.pid], [rig.pid("source")], everyone]
        number = pick.choice([signal.SIGTERM, signal.SIGHUP])
        for pid in pick.choice(choices):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        rig.process.wait(PATIENCE)
    rig.watcher.join(PATIENCE)

    assert rig.is_off()
    for (began, frame), (ended, _) in itertools.pairwise(rig.seen):
        if frame is not None:
            assert began - rig.taken[frame] < DEADLINE + SLACK, "late"
            assert rig.kinds[frame] == LONG_PULSE or ended - began < PULSE + SLACK, "overlong"
    log = read_log(rig.folder / "log.csv")
    fired = [frame for _, frame in rig.seen if frame is not None]
    assert [entry.seq for entry in log if entry.result in ("sent", "failed")] == fired
    assert {"deadline", "suspended", number.name} <= {entry.reason for entry in log}
    # Backlogs were analysed all the same, and the results were written.
    assert int((rig.folder / "results").read_text()) > fired[-1]
    until(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))


def test_the_callers_handlers_are_called_and_put_back():
    heard = []
    before = signal.signal(signal.SIGTERM, handler := lambda *_: heard.append(1))
    try:
        graph = Graph()
        graph.add("count", Count(period=0.01))
        with launch(graph, engine="inline") as run:
            signal.raise_signal(signal.SIGTERM)
            run.wait(PATIENCE)
        assert (heard, signal.getsignal(signal.SIGTERM)) == ([1], handler)
        assert signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTERM, before)


def test_sigterm_works_again_after_a_wait_that_it_ended(monkeypatch):
    before, graph = signal.getsignal(signal.SIGTERM), Graph()
    graph.add("count", Count(period=0.01))
    run = launch(graph, engine="inline")
    ended = run._supervisor.ended

    def wait(timeout):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(ended, "wait", wait)
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
        run.wait(PATIENCE)
    assert ended.is_set() and signal.getsignal(signal.SIGTERM) == before
    run.stop()


def test_a_workers_signal_is_raised_also_for_a_caller_that_never_waits():
    graph = Graph()
    count = graph.add("count", Count(period=0.01))
    with pytest.raises(KeyboardInterrupt, match="SIGTERM"), launch(graph, engine="inline") as run:
        run._supervisor.group.tell_all(Worker.end, "SIGTERM")
        list(run.tap(count.out))


def test_a_second_hangup_and_a_forked_childs_signal_end_nothing():
    program = """
import os, signal, time
from ranvier.pipeline.runtime import signals
with signals.handled():
    if not (child := os.fork()):
        signal.raise_signal(signal.SIGTERM)
    print(os.waitpid(child, 0)[1], signals.ending_signal())
    for _ in range(2):
        try:
            signal.raise_signal(signal.SIGHUP)
            print("went on")
        except KeyboardInterrupt:
            print(signals.ending_signal())
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.splitlines() == ["15 None", "SIGHUP", "went on"]


def test_a_signal_that_nohup_ignores_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with signals.handled():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before)
