"""Processes, memory, devices and addresses: what a run takes, and that it gives them back."""

import ipaddress
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from graph_kit import PATIENCE, Count, Relay, run_to_end, until

from ranvier.pipeline import Graph, Items, Map, Node, NodeError, Output, RanvierError, every, launch
from ranvier.pipeline.transport import ring, wire

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc and /dev/shm")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_idle_workers_sleep_unless_asked_to_spin_and_are_gone_afterwards():
    class Quiet(Node):
        out = Output[list]()

        @every(3600)
        def emit(self):
            self.out.send([(os.getpid(), threading.get_native_id())])

    def sign(places):
        return [*places, (os.getpid(), threading.get_native_id())]

    graph = Graph()
    source = graph.add("source", Quiet())
    briefly = graph.add("briefly", Map(sign), spin=0.01)
    last = graph.add("last", Map(sign), process="spinning")
    graph.add("neighbour", Quiet(), process="spinning", spin=3600)
    graph.chain(source, briefly, last)
    graph.tap(last.out)
    with launch(graph) as run:
        places = run.tap(last.out).get(PATIENCE)
        workers = [psutil.Process(pid) for pid, _ in places]
        loops = [psutil.Process(thread) for _, thread in places]
        until(lambda: all(loop.status() == psutil.STATUS_SLEEPING for loop in loops[:2]))
        before = [sum(worker.cpu_times()[:2]) for worker in workers[:2]]
        states = []
        for _ in range(50):
            time.sleep(0.04)
            states.append([loop.status() == psutil.STATUS_RUNNING for loop in loops])
        for worker, seconds in zip(workers, before, strict=False):
            assert sum(worker.cpu_times()[:2]) - seconds < 0.3
        assert (np.mean(states, axis=0) > 0.2).tolist() == [False, False, True]
    until(lambda: all(map(is_gone, workers)))


def test_memory_and_descriptors_do_not_grow_with_frames():
    def measure(frame):
        if frame[0] % 2000 == 1999:
            return psutil.Process().memory_info().rss, psutil.Process().num_fds()

    graph = Graph()
    graph.chain(Count(8000), Map(lambda n: np.full(20_000, n)), last := Map(measure))
    first, *_, final = run_to_end(graph, "ray", last.out)[1]
    assert final[0] - first[0] < 16 << 20  # the frames between them come to 960 MB
    assert final[1] <= first[1] + 2


@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_killed_process_is_named_and_the_books_balance(victim):
    def pass_on(role):
        def function(number):
            if role == victim and np.max(number) == 50:
                os.kill(os.getpid(), signal.SIGKILL)
            return np.full(5000, np.max(number))

        return Map(function)

    graph = Graph()
    graph.chain(Count(), *[graph.add(role, pass_on(role)) for role in ("sender", "receiver")])
    with (
        pytest.raises(NodeError, match=f"'{victim}' failed: its process died"),
        launch(graph) as run,
    ):
        run.wait(PATIENCE)
    edge = run.stats().edges["sender.out->receiver.inp"]
    assert edge.sent == edge.delivered + edge.dropped >= 50


def test_a_serial_port_is_free_after_a_crash(engine):
    controller, device = os.openpty()
    path = os.ttyname(device)
    os.close(device)

    class Serial(Relay):
        def setup(self):
            self.port = os.open(path, os.O_RDWR | os.O_NOCTTY)

        def relay(self, message):
            raise OSError("cable pulled")

        def teardown(self):
            os.close(self.port)

    graph = Graph()
    graph.chain(Items([1]), Serial())
    with pytest.raises(NodeError, match="cable pulled"):
        run_to_end(graph, engine)
    poll = select.poll()
    poll.register(controller, select.POLLHUP)
    assert poll.poll(0), "the device is still open somewhere"
    os.close(controller)


def test_a_caller_without_the_key_is_turned_away(monkeypatch):
    monkeypatch.setattr(wire, "_private_location", lambda: ("127.0.0.1", 0))  # the portable path
    listener = wire.LocalListener()
    with (
        wire.dial(listener.address._replace(key=bytes(32)), 1) as stranger,
        wire.dial(listener.address, 2),
    ):
        number, _, accepted = listener.accept(PATIENCE)
        assert (number, stranger.recv(1), accepted.family) == (2, b"", socket.AF_INET)
    accepted.close()
    listener.close()


SCRIPT = """
import os, sys, time
from dataclasses import dataclass
from pathlib import Path
import numpy as np
import ray  # imported first, as a user might
from ranvier.pipeline import *

@dataclass
class Picture:
    pixels: np.ndarray

class Camera(Node):
    out = Output[Picture]()

    @every(0.01)
    def emit(self):
        self.out.send(Picture(np.zeros((300, 300))))

    def teardown(self):
        print("torn down", file=open(LOG, "a"), flush=True)

LOG = str(Path("log").absolute())

def start():
    graph = Graph()
    graph.chain(Camera(), last := Map(lambda picture: picture))
    run = launch(graph)
    assert isinstance(run.tap(last.out).get(60), Picture)
    print("running", flush=True)
    return run
"""


@pytest.fixture
def script(tmp_path):
    """Starts a script that defines its own nodes, under an empty home."""
    started = []

    def start(ending):
        (tmp_path / "home").mkdir()
        (tmp_path / "script.py").write_text(SCRIPT + textwrap.dedent(ending))
        process = psutil.Popen(
            [sys.executable, "script.py"],
            cwd=tmp_path,
            env={**os.environ, "HOME": str(tmp_path / "home"), "RAY_AUTH_MODE": "disabled"},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        assert process.stdout.readline() == "running\n"
        return process, process.children(recursive=True)

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.communicate()


def test_ray_touches_loopback_only_and_a_killed_parent_leaves_nothing(script, tmp_path):
    segments = set(Path("/dev/shm").iterdir())
    process, family = script("start().wait()")
    connections = [c for p in [process, *family] if not is_gone(p) for c in p.net_connections()]
    addresses = {end.ip for c in connections for end in (c.laddr, c.raddr) if end}
    assert addresses
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    raylet = next(p for p in family if p.name() == "raylet")
    private_home = Path(raylet.environ()["HOME"])
    assert (private_home / "ray_bootstrap_config.yaml").read_text() == "{}"
    assert raylet.environ()["RAY_AUTH_MODE"] == "token"
    assert raylet.environ()["RAY_memory_monitor_refresh_ms"] == "0"
    assert [*private_home.glob("*/session_*")] and not private_home.stat().st_mode & 0o077
    mapped = {m.path for p in family if not is_gone(p) for m in p.memory_maps()}
    process.kill()
    until(lambda: all(map(is_gone, family)), patience=30)  # left alone, Ray's agents take 60 s
    assert (tmp_path / "log").read_text() == "torn down\n"
    assert not private_home.exists()
    assert not {str(path) for path in set(Path("/dev/shm").iterdir()) - segments} & mapped
    assert not list((tmp_path / "home").iterdir())


def test_ctrl_c_at_a_terminal_ends_everything_in_order(script, tmp_path):
    process, family = script("with start() as run: time.sleep(600)")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(PATIENCE) != 0
    until(lambda: all(map(is_gone, family)))
    assert (tmp_path / "log").read_text() == "torn down\n"


def test_the_callers_own_ray_is_used_and_a_forgotten_run_is_stopped_at_exit(script, tmp_path):
    process, _ = script(
        """
        from ranvier.pipeline.engines.ray import embedded
        embedded._start()  # the caller's own start, under the same guard
        session = ray.get_runtime_context().get_session_name()
        assert not embedded.ensure_ray()
        start()
        assert ray.get_runtime_context().get_session_name() == session
        """
    )
    assert process.wait(PATIENCE) == 0
    assert (tmp_path / "log").read_text() == "torn down\n"


def test_a_containers_small_shared_memory_is_enough(tmp_path):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    (tmp_path / "script.py").write_text(SCRIPT.replace("300, 300", "2048, 2048") + "start().stop()")
    steps = 'mount -t tmpfs -o size=64m none /dev/shm && "$@"'
    command = [*private, "sh", "-c", steps, "_", sys.executable, "script.py"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).endswith("running\n")


def test_too_little_shared_memory_is_named_with_the_size_needed(monkeypatch):
    monkeypatch.setattr(ring, "_has_anonymous_files", lambda: False)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    with pytest.raises(RanvierError, match=r"needs 128 MB of shared memory.*has 64 MB free"):
        ring.Ring(2048 * 2048 * 2, window=8)


def test_an_interrupted_launch_leaves_no_actor(tmp_path):
    launcher = os.getpid()

    class Interrupts(Count):
        def setup(self):
            (tmp_path / "pid").write_text(str(os.getpid()))
            os.kill(launcher, signal.SIGINT)
            time.sleep(600)

    graph = Graph()
    graph.add("slow", Interrupts())
    with pytest.raises(KeyboardInterrupt):
        launch(graph)
    pid = int((tmp_path / "pid").read_text())
    until(lambda: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)))


def test_the_inline_engine_needs_no_ray():
    program = """
import sys
from ranvier.pipeline import Graph, Items, launch
graph = Graph()
graph.add("items", Items([1]))
launch(graph, engine="inline").wait()
print(sorted({"ray", "zmq", "msgspec", "typer", "rich"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("is_live", [True, False])
def test_a_background_node_gives_way_only_beside_a_live_source(is_live):
    class Camera(Items):
        def is_live(self):
            return is_live

    class Learner(Map):
        def is_background(self):
            return True

    graph = Graph()
    camera = graph.add("camera", Camera([0]))
    nodes = [graph.add(kind.__name__, kind(lambda _: os.nice(0))) for kind in (Map, Learner)]
    for node in nodes:
        graph.connect(camera.out, node.inp)
        graph.tap(node.out)
    with launch(graph) as run:
        run.wait(PATIENCE)
    usual = os.nice(0)
    assert [run.tap(node.out).get() for node in nodes] == [usual, max(usual, 10 * is_live)]
