"""An actuator whose disk or device stalls, fails or is killed."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from graph_kit import PATIENCE, Count, Relay, until

from ranvier.pipeline import Graph, InputError, Map, NodeError, Notice, Stamp, launch, resources_of
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator, Refusal
from ranvier.sinks.actuators import base, guard
from ranvier.sinks.actuators.limits import DutyMeter
from ranvier.sinks.actuators.log import COLUMNS, MAY_HAVE_FIRED, as_text, read_log

LOG = Path("a.csv")


class Lamp(Actuator):
    """`before` and `after` hold what to call on either side of a method's work."""

    deadline: float = 60.0
    max_rate: float = 1e9
    silence: float = 600.0
    log: str = str(LOG)

    def open_device(self):
        self.history, self.before, self.after = [], {}, {}

    def vet(self, command):
        self.before.get("vet", int)()

    def apply(self, command):
        self._switch("on")

    def make_safe(self):
        self._switch("off")

    def _switch(self, state):
        self.before.get(state, int)()
        self.history.append(state)
        self.after.get(state, int)()


class Disk:
    """Stands between a log and its file."""

    def __init__(self, log, flush):
        self._file, self._flush = log._file, flush
        log._file = self

    def flush(self):
        self._flush()
        self._file.flush()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(guard, "CALL_PATIENCE", 0.3)


def told():
    return [(entry.result, entry.reason) for entry in read_log(LOG)][1:]


def notices(driver):
    return " ".join(raised.text for raised in driver._runner.notices.all())


def test_a_process_that_is_killed_as_it_fires_has_logged_the_pulse():
    script = """
import os
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator
class Fatal(Actuator):
    def apply(self, command): os.kill(os.getpid(), 9)
    def make_safe(self): pass
with drive(Fatal(log="a.csv", deadline=60)) as driver: driver.feed(commands="go")
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert told() == [("failed", MAY_HAVE_FIRED)] and read_log(LOG)[-1].command == "'go'"

    with LOG.open("a") as file:
        file.write('2,,1.0,sent,,test,0,1.0,"cut sh')
    log = base.CommandLog(LOG, is_resumed=True)
    log.write(base.Outcome("safe", "restart", "", now(), None), None)
    log.write(base.Outcome("refused", "duty", "1", now(), 0.1), None)
    log.close()
    assert told() == [("failed", MAY_HAVE_FIRED), ("safe", "restart"), ("refused", "duty")]


def test_a_stalled_disk_lets_outputs_end_and_none_begin(monkeypatch):
    resumed = threading.Event()
    with drive(Lamp(duration=0.02)) as lamp:
        lamp.node.after["on"] = lambda: Disk(lamp.node._log, resumed.wait)
        lamp.feed(commands=1)
        until(lambda: lamp.node.history[-1] == "off")
        monkeypatch.setattr(base, "_LOG_PATIENCE", 0.05)
        lamp.feed(commands=2)
        lamp.feed(commands=False)
        assert lamp.node.history.count("on") == 1 and lamp.node.history[-2:] == ["off", "off"]
        resumed.set()
    assert [entry for entry in told() if entry[0] != "safe"] == [
        ("sent", ""),
        ("refused", "log stalled"),
    ]


@pytest.mark.parametrize("reason", ["deadline", "suspended"])
def test_a_command_is_checked_again_once_it_is_logged(reason):
    def meanwhile():
        if reason == "deadline":
            lamp.node.deadline = 1e-9
        else:
            lamp.node._guard._held_for = reason

    with drive(Lamp()) as lamp:
        lamp.feed(commands=0)
        lamp.node._log.wait(PATIENCE)
        Disk(lamp.node._log, lambda: meanwhile() if is_armed.is_set() else None)
        is_armed = threading.Event()
        lamp.node.before["vet"] = is_armed.set
        lamp.feed(commands=1)
    assert lamp.node.history == ["off", "on", "off"] and told()[1] == ("refused", reason)


def test_a_full_disk_means_no_pulse_and_fails_the_run():
    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.raises(InputError, match=r"cannot write the log a\.csv"), drive(Lamp()) as lamp:
        Disk(lamp.node._log, full)
        lamp.feed(commands=1)
    assert lamp.node.history == ["off", "off"]


def test_the_log_is_synced_as_it_goes_and_a_slow_sync_delays_nothing(monkeypatch):
    is_syncing, resumed = threading.Event(), threading.Event()
    monkeypatch.setattr(os, "fsync", lambda _: is_syncing.set() or resumed.wait())
    with drive(Lamp()) as lamp:
        until(is_syncing.is_set)
        lamp.feed(commands=1)
        resumed.set()
    assert told() == [("sent", ""), ("safe", "end")]


@pytest.mark.parametrize("duration", [0.01, None])
@pytest.mark.parametrize("side", ["before", "after"])
def test_an_apply_that_blocks_is_logged_once_and_made_safe_twice(impatient, duration, side):
    def block():
        until(lambda: "has not returned" in notices(lamp) and len(lamp.node.history) > 3)
        assert lamp.node.history[-1] == "off"

    with drive(Lamp(duration=duration)) as lamp:
        getattr(lamp.node, side)["on"] = block
        lamp.feed(commands=1)
        assert lamp.node.history[-1] == "off"
    assert [entry for entry in told() if entry[0] != "safe"] == [("failed", "blocked")]
    assert told()[-2:] == [("safe", "apply returned late"), ("safe", "end")]


def test_a_vet_that_blocks_does_not_keep_a_held_output_on(impatient):
    with drive(Lamp()) as lamp:
        lamp.feed(commands=1)
        lamp.node.before["vet"] = lambda: until(lambda: lamp.node.history[-1] == "off")
        lamp.feed(commands=2)
    assert told() == [("sent", ""), ("safe", "blocked"), ("sent", ""), ("safe", "end")]


@pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")  # of the call that blocks
@pytest.mark.parametrize("trouble", ["raises", "blocks"])
def test_an_output_that_cannot_be_made_safe_fails_the_run_at_once(monkeypatch, trouble):
    monkeypatch.setattr(guard, "SAFE_PATIENCE", 0.5)
    resumed = threading.Event()

    class Stuck(Lamp):
        def apply(self, command):
            self.before["off"] = resumed.wait if trouble == "blocks" else lambda: 1 / 0
            resumed.wait()  # so that no handler can raise the error

    graph = Graph()
    graph.connect(
        graph.add("count", Count(period=0.01)).out,
        graph.add("lamp", Stuck(duration=0.01), restarts=3).commands,
    )
    with pytest.raises(NodeError, match="may be on"), launch(graph, engine="inline") as run:
        try:
            until(lambda: run.stats().nodes["lamp"].state == "failed")
            until(lambda: any("may be on" in each.text for each in run.stats().notices))
        finally:
            resumed.set()
        run.wait(PATIENCE)
    assert "not safe" in dict(told()) and ("safe", "restart") not in told()


def test_a_failure_turns_a_held_output_off_while_a_writer_is_still_at_work():
    class Writer(Relay):
        def teardown(self):  # on the lamp's thread, and before it
            until(lambda: ("safe", "run failed") in told())

    graph = Graph()
    count = graph.add("count", Count(period=0.01))
    graph.connect(count.out, graph.add("writer", Writer()).inp)
    graph.connect(count.out, graph.add("lamp", Lamp()).commands)
    graph.connect(count.out, graph.add("faulty", Map(lambda number: 1 / (3 - number))).inp)
    with pytest.raises(NodeError, match="division"), launch(graph, engine="inline") as run:
        run.wait(PATIENCE)
    assert ("sent", "") in told() and ("safe", "run failed") in told()


def test_a_held_interlock_keeps_the_output_safe_and_says_why():
    with drive(Lamp()) as lamp:
        interlock = lamp._runner.interlock
        lamp.feed(commands=1)
        interlock.hold("suspended")
        until(lambda: told()[-1] == ("safe", "suspended"))
        for _ in range(6):
            lamp.feed(commands=2)
        assert lamp.node.history == ["off", "on", "off"]
        interlock.release("suspended")
        lamp.feed(commands=3)
    interlock.hold("too late")
    assert told()[2:] == [("refused", "suspended")] * 6 + [("sent", ""), ("safe", "end")]


def test_a_hold_waits_for_a_device_that_is_slow_to_go_safe(monkeypatch):
    monkeypatch.setattr(guard, "SAFE_PATIENCE", PATIENCE)
    with drive(Lamp()) as lamp:
        lamp.feed(commands=1)
        lamp.node.before["off"] = lambda: time.sleep(1.2)
        lamp._runner.interlock.hold("suspended")  # after which Ctrl-Z stops the process
        lamp.node.before.clear()
        assert lamp.node.history == ["off", "on", "off"]


def test_limits_that_no_command_can_meet_raise_a_notice():
    with drive(Lamp(max_rate=0.1, max_duty=0.5)) as lamp:
        lamp.feed(commands=1)
    assert told()[0] == ("refused", "duty") and "never allows over 5 s" in notices(lamp)


def test_a_safe_state_that_nobody_hears_is_repeated_and_not_logged_as_done():
    is_heard = threading.Event()

    class Radio(Lamp):
        def make_safe(self):
            if not is_heard.is_set():
                raise Refusal("no listener")

    with pytest.raises(OSError, match="may be on: no listener"), drive(Radio()) as radio:
        is_heard.set()
        until(lambda: told() == [("safe", "start")])
        radio.feed(commands=1)
        is_heard.clear()
    assert read_log(LOG)[0][1:3] == ("not safe", "start: no listener")
    assert told()[-1] == ("not safe", "end: no listener")


def test_the_duty_counts_the_time_that_going_safe_takes():
    with drive(Lamp(duration=0.01, max_duty=0.001, duty_window=190)) as lamp:
        lamp.node.before["off"] = lambda: time.sleep(0.1)
        lamp.feed(commands=1)
        until(lambda: len(lamp.node.history) == 3)
        lamp.feed(commands=2)  # 0.01 s would fit into what is left of 0.19 s, but 0.11 s do not
    assert told()[2] == ("refused", "duty")

    meter = DutyMeter(10)
    assert [meter.add_overrun(100, 0.06) for _ in range(5)] == [False] * 4 + [True]
    assert (meter.overrun(109), meter.overrun(111)) == (0.06, 0)


@pytest.mark.parametrize(
    ("ages", "words"),
    [
        ([0, *[99] * 5, *[0] * 99], r"5 commands in a row, the last as 'deadline'.* 99"),
        ([99], "accepted 0 of its commands, and refused 1 as 'deadline'"),
        ([0, 99] * 5, "accepted 5 of its commands, and refused 5"),
        ([-1e9], "stamped in the future"),
    ],
)
def test_a_loop_that_cannot_fire_raises_a_notice(ages, words):
    with pytest.warns(Notice, match=words), drive(Lamp()) as lamp:
        for age in ages:
            lamp.feed(Stamp("scope", 0, now() - age), commands=True)


def test_commands_and_reasons_are_logged_whole_and_as_text():
    def refuse():
        raise Refusal("=1+1")

    pattern, words = np.arange(100_000) / 7, "é\n\0" * 100_000
    with drive(Lamp()) as lamp:
        lamp.feed(commands={"pattern": pattern})
        lamp.feed(commands=words)
        lamp.node.before["vet"] = refuse
        lamp.feed(Stamp("@scope", 0, now()), commands=-1)
    _, first, second, third, _ = read_log(LOG)
    np.testing.assert_array_equal(eval(first.command, vars(np).copy())["pattern"], pattern)
    assert second.command == repr(words) and repr(1 / 3) in as_text(np.array([1 / 3]))
    assert (third.reason, third.origin, third.command) == ("=1+1", "@scope", "-1")
    assert ",'=1+1,'@scope," in LOG.read_text(encoding="utf-8")


def test_a_log_of_the_first_version_is_read_as_it_was_written():
    LOG.write_text(",".join(COLUMNS) + "\n1,,2.5,sent,,scope,7,30,'=1+1'\n")
    assert read_log(LOG) == [(2.5, "sent", "", 7, "'=1+1'", 0.03, "scope")]


def test_what_opening_holds_is_released_last_and_also_if_opening_fails():
    history = []

    class Holder(Lamp):
        fails: bool = False

        def open_device(self):
            super().open_device()
            self.history = history
            resources_of(self).callback(history.append, "released")
            if self.fails:
                raise OSError("half open")

        def close_device(self):
            history.append("closed")

        def teardown(self):
            super().teardown()
            history.append("torn down")

    with pytest.raises(OSError, match="half open"), drive(Holder(fails=True, log="b.csv")):
        pass
    assert history == ["released", "torn down"]
    with pytest.raises(KeyError), drive(Holder()) as lamp:
        lamp.feed(commands=True)
        raise KeyError
    assert history[-5:] == ["on", "off", "closed", "released", "torn down"]


def test_nothing_is_released_under_a_call_that_blocks(monkeypatch):
    monkeypatch.setattr(guard, "SAFE_PATIENCE", 0.3)
    resumed, released = threading.Event(), threading.Event()

    class Holder(Lamp):
        def open_device(self):
            super().open_device()
            resources_of(self).callback(released.set)

    try:
        with pytest.raises(OSError, match="may be on"), drive(Holder()) as lamp:
            lamp.node.before["off"] = resumed.wait
    finally:
        resumed.set()
    assert not released.is_set()
