import contextlib
import csv
import os
import random
import signal
import subprocess
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import serial
from graph_kit import PATIENCE, Count, run_to_end, until

from ranvier.pipeline import (
    Graph,
    InputError,
    Items,
    Map,
    NodeError,
    Notice,
    Stamp,
    Stimulus,
    launch,
)
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.base.text import from_cell
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator, SerialTtl
from ranvier.sinks.actuators import serial_ttl
from ranvier.sinks.actuators.limits import DutyMeter

needs_pty = pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs pseudo-terminals")


class Lamp(Actuator):
    deadline: float = 60.0
    max_rate: float = 1e9

    def open_device(self):
        self.history, self.is_stuck = [], False

    def apply(self, command):
        if command == "explode":
            raise OSError("the lamp blew")
        self.history.append("on")

    def make_safe(self):
        self.history.append("off")
        if self.is_stuck:
            self.is_stuck = False
            raise OSError("the relay stuck")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(path=None):
    with (path or next(Path("ranvier-out").iterdir())).open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["result"] != "intent"]


def results(path=None):
    return [row["reason"] or row["result"] for row in rows(path)]


def test_a_late_command_is_refused_and_each_is_logged_with_its_frame():
    with drive(Lamp(deadline=30, silence=60)) as lamp:
        lamp.feed(Stamp("scope", 7, now() - 31), commands=Stimulus(((1.0, 2.0),)))
        lamp.feed(Stamp("scope", 8, now()), commands="=1+1")
        sent = [(outcome.result, outcome.reason) for outcome in lamp.take("outcomes")]
    assert lamp.node.history == ["off", "on", "off"]
    assert sent == [("safe", "start"), ("refused", "deadline"), ("sent", "")]
    _, late, timely, end = rows()
    assert (late["origin"], late["seq"], late["reason"]) == ("scope", "7", "deadline")
    assert float(late["age_ms"]) > 31_000 and "(1.0, 2.0)" in late["command"]
    assert (timely["seq"], from_cell(timely["command"]), end["reason"]) == ("8", "'=1+1'", "end")


def test_the_rate_limit_never_holds_back_an_off():
    with drive(Lamp(max_rate=0.01, silence=60)) as lamp:
        lamp.feed(commands=0)
        lamp.feed(commands=1)
        lamp.feed(Stamp("scope", 9, now() - 999), commands=np.False_)
        lamp.set(max_rate=1e9)
        lamp.feed(commands=2)
    assert results() == ["start", "sent", "rate", "command", "sent", "end"]


def test_a_pulse_cannot_be_stretched():
    with drive(Lamp(duration=60)) as lamp:
        lamp.feed(commands=True)
        lamp.feed(commands=True)
    assert results() == ["start", "sent", "pulse running", "end"]


def test_pulses_end_with_no_handler_running_and_stop_at_the_duty_limit():
    with drive(Lamp(duration=0.02, max_duty=0.0003, duty_window=100)) as lamp:
        lamp.feed(commands=True)
        until(lambda: lamp.node.history == ["off", "on", "off"])
        lamp.feed(commands=True)
    assert results() == ["start", "sent", "pulse ended", "duty", "end"]


@pytest.mark.parametrize(
    ("limits", "reason"),
    [({"silence": 0.02}, "silence"), ({"silence": 60, "max_duty": 0.002}, "duty")],
)
def test_a_held_output_goes_safe_by_itself(limits, reason):
    with drive(Lamp(**limits)) as lamp:
        lamp.feed(commands=True)
        until(lambda: len(lamp.node.history) == 3)
    assert results() == ["start", "sent", reason, "end"]


def test_the_duty_allowance_is_all_that_any_window_can_take():
    chance, window, share = random.Random(0), 40, 0.3
    meter, lit, at = DutyMeter(window), np.zeros(5000), window
    while at < 4900:
        allowed = int(meter.allowance(at, share) + 1e-9)
        trial = lit.copy()
        trial[at : at + allowed + 1] = 1
        assert trial[at + allowed + 1 - window : at + allowed + 1].sum() > share * window
        length = chance.randint(0, allowed)
        lit[at : at + length] = 1
        meter.add(at, at + length)
        at += length + chance.randint(0, 9)
    assert np.convolve(lit, np.ones(window)).max() == share * window


def test_a_dry_run_opens_nothing_and_keeps_the_limits():
    with drive(SerialTtl(port="no such port", dry_run=True, deadline=60, max_rate=0.01)) as ttl:
        ttl.feed(commands=True)
        ttl.feed(commands=True)
    assert [r for r in results() if r != "pulse ended"] == ["start", "dry run", "rate", "end"]


def test_a_device_that_fails_is_made_safe_and_stops_the_run():
    with pytest.raises(OSError, match="blew"), drive(Lamp(log="a.csv")) as lamp:
        lamp.feed(commands="explode")
    assert results(Path("a.csv")) == ["start", "OSError", "failure", "end"]

    with (
        pytest.raises(OSError, match="may be on: the relay stuck"),
        drive(Lamp(duration=0.02)) as lamp,
    ):
        lamp.node.is_stuck = True
        lamp.feed(commands=True)
        until(lambda: lamp.tick())
    assert lamp.node.history[:4] == ["off", "on", "off", "off"]


def test_a_restart_keeps_the_log_and_does_not_renew_the_duty():
    graph = Graph()
    lamp = graph.add("lamp", Lamp(max_duty=0.5, duty_window=600, log="a.csv"), restarts=1)
    graph.chain(Items(["explode", True]), lamp)
    with pytest.warns(Notice, match="the lamp blew"):
        run_to_end(graph, "inline")
    first_life = ["start", "OSError", "failure", "end"]
    assert results(Path("a.csv")) == [*first_life, "restart", "duty", "end"]


def test_limits_that_cannot_work_and_an_earlier_log_are_refused():
    for limits in ({"deadline": 0}, {"max_duty": 2}, {"duration": 2, "max_duty": 0.1}):
        with pytest.raises(InputError):
            Lamp(**limits)
    Path("a.csv").write_text("yesterday")
    with pytest.raises(InputError, match="there already"), drive(Lamp(log="a.csv")):
        pass
    assert Path("a.csv").read_text() == "yesterday"


@pytest.fixture
def board():
    """The far end of a serial port: its name, and a function that gives all bytes so far."""
    far, near = os.openpty()
    os.set_blocking(far, False)
    heard = bytearray()

    def listen():
        with contextlib.suppress(BlockingIOError):
            heard.extend(os.read(far, 1 << 16))
        return bytes(heard)

    yield os.ttyname(near), listen
    os.close(near)
    os.close(far)


@needs_pty
def test_a_serial_pulse(board):
    port, listen = board
    with drive(SerialTtl(port, high="\xff", low="\0", deadline=60)) as ttl:
        ttl.feed(commands=Stimulus())
        until(lambda: listen() == b"\0\xff\0")
        with pytest.raises(InputError, match="serial port"), drive(SerialTtl(port=port)):
            pass


@needs_pty
def test_a_board_that_answers_is_never_held_up():
    far, near = os.openpty()
    with drive(SerialTtl(os.ttyname(near))), open(far, "wb", closefd=False) as answers:
        talker = threading.Thread(target=answers.write, args=[b"ok\r\n" * 50_000], daemon=True)
        talker.start()
        until(lambda: not talker.is_alive())
    os.close(near)
    os.close(far)


@needs_pty
def test_a_real_port_is_given_time_for_its_board_to_restart(board, monkeypatch):
    slept = []
    monkeypatch.setattr(serial_ttl, "time", types.SimpleNamespace(sleep=slept.append))
    with drive(SerialTtl(board[0])):
        assert max(slept, default=0) < 1
    monkeypatch.setattr(serial.Serial, "cts", False)
    with drive(SerialTtl(board[0])):
        assert max(slept) > 2


@needs_pty
def test_a_pulse_that_the_port_does_not_take_is_not_left_to_fire_later(board, monkeypatch):
    discarded = []
    monkeypatch.setattr(serial.Serial, "reset_output_buffer", lambda _: discarded.append(True))
    ttl = SerialTtl(board[0], duration=60, deadline=60)
    with pytest.raises(OSError, match=r"may be on: .* takes no more"), drive(ttl) as driver:
        monkeypatch.setattr(serial.Serial, "out_waiting", 1)
        driver.feed(commands=True)
    assert discarded and [row["result"] for row in rows()][:3] == ["safe", "failed", "not safe"]


@needs_pty
@pytest.mark.parametrize("line", ["rts", "dtr"])
@pytest.mark.parametrize("on_when", ["asserted", "released"])
def test_a_control_line_is_off_from_opening_until_after_closing(board, monkeypatch, line, on_when):
    import termios

    def note(port):
        is_on.append(getattr(port, line) == (on_when == "asserted"))

    is_on = []
    monkeypatch.setattr(serial.Serial, "_update_dtr_state", lambda _: None)
    monkeypatch.setattr(serial.Serial, f"_update_{line}_state", note)
    with pytest.raises(InputError, match="needs on_when"):
        SerialTtl(board[0], line=line)
    node = SerialTtl(board[0], line=line, on_when=on_when, duration=60, deadline=60)
    with pytest.warns(Notice, match="the output is on"), drive(node) as ttl:
        ttl.feed(commands=True)
        is_released_by_closing = termios.tcgetattr(ttl.node._port.fileno())[2] & termios.HUPCL
    assert is_on == [False, False, True, False]
    assert bool(is_released_by_closing) == (on_when == "asserted")
    assert rows()[0]["result"] == "not safe"


@needs_pty
@pytest.mark.parametrize("way_out", ["stop", "error"])
def test_the_line_is_low_after_a_run(board, engine, way_out, tmp_path):
    port, listen = board
    trouble = tmp_path / "trouble"
    graph = Graph()
    ttl = SerialTtl(port=port, duration=None, deadline=60, silence=600)
    count = graph.add("count", Count(period=0.03), process="upstream")
    fragile = graph.add("fragile", Map(lambda _: 1 / (not trouble.exists())), process="upstream")
    graph.chain(count, fragile, ttl)
    with launch(graph, engine=engine) as run:
        until(lambda: b"1" in listen())
        if way_out == "error":
            trouble.touch()
            with pytest.raises(NodeError, match="division"):
                run.wait(PATIENCE)
    until(lambda: listen().endswith(b"0"))


@needs_pty
def test_the_line_is_low_after_ctrl_c(board):
    port, listen = board
    script = f"""
import itertools, signal, time
from ranvier.pipeline import *
from ranvier.sinks import SerialTtl
signal.signal(signal.SIGINT, signal.default_int_handler)
graph = Graph()
ttl = SerialTtl(port={port!r}, duration=None, deadline=60, silence=600)
graph.add("source", items := Items(itertools.count()), process="one")
graph.add("slow", slow := Map(lambda n: time.sleep(0.03) or True), process="one")
graph.chain(items, slow, graph.add("ttl", ttl, process="one"))
with launch(graph) as run:
    run.wait()
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) as run:
        try:
            until(lambda: b"11" in listen())
        finally:
            os.killpg(run.pid, signal.SIGINT)
    until(lambda: listen().endswith(b"0"), 10)
