"""A real Ray cluster of two hosts, in namespaces that have no route to anywhere else.

The server has its own network, name, clock and processes. Ray runs under a private home with the
settings that keep it from looking outward. All of it ends with the script that `isolated` starts.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIG, SERVER = "10.77.0.1", "10.77.0.2"
ADDRESS = f"{RIG}:6379"
CLOCK_OFFSET = 5000
_OWN_PROCESSES = ["--pid", "--fork", "--kill-child", "--mount-proc"]
_OUTER = ["unshare", "--map-root-user", "--net", *_OWN_PROCESSES]
_INNER = ["unshare", "--net", "--uts", "--time", f"--monotonic={CLOCK_OFFSET}", *_OWN_PROCESSES]
_STORE = 100 << 20


def obstacle():
    """Why the cluster cannot be made here, or None."""
    if not (shutil.which("unshare") and shutil.which("ip")):
        return "needs Linux with unshare and ip"
    probe = [*_OUTER, *_INNER, "ip", "link", "add", "name", "probe", "type", "veth"]
    done = subprocess.run(probe, capture_output=True, text=True)
    return f"namespaces are not allowed here: {done.stderr.strip()}" if done.returncode else None


def isolated(script, *arguments, **options):
    """Run a script in which `Cluster()` may be made."""
    with tempfile.TemporaryDirectory(prefix="rv") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "disabled",
            "RAY_worker_niceness": "0",
            "PYTHONPATH": str(Path(__file__).parent),
        }
        command = [*_OUTER, sys.executable, str(script), *map(str, arguments)]
        return subprocess.run(command, env=environment, **options)


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True)


class Cluster:
    def __init__(self, hidden=None):
        """The server does not see the folder `hidden`."""
        assert os.getpid() == 1, "only inside isolated()"
        self._hidden = hidden
        self._server = None
        self._links = 0
        _ip("link set lo up")
        _ip("link add name switch type bridge")
        _ip(f"address add {RIG}/24 dev switch")
        _ip("link set switch up")
        self._head = _start_ray([], "head")
        self._head.stdin.write("go\n")
        assert self._head.stdout.readline() == "up\n"
        self.start_server()

    def start_server(self):
        self._links += 1
        self._server = _start_ray(_INNER, "server", self._hidden or "")
        assert self._server.stdout.readline() == "waiting\n"
        cable = f"cable{self._links}"
        peer = f"name eth0 address 02:00:00:00:00:02 netns {self._server.pid}"
        _ip(f"link add name {cable} type veth peer {peer}")
        _ip(f"link set {cable} master switch up")
        self._server.stdin.write("go\n")
        assert self._server.stdout.readline() == "up\n"

    def on_server(self, *command, **options):
        return subprocess.Popen(
            ["nsenter", "--net", f"--target={self._server.pid}", *command], **options
        )

    def kill_server(self):
        """Like a power cut: no connection is closed in good order."""
        _ip(f"link delete cable{self._links}")
        self._server.kill()
        self._server.wait()

    @contextlib.contextmanager
    def link_cut(self):
        _ip(f"link set cable{self._links} nomaster")
        try:
            yield
        finally:
            _ip(f"link set cable{self._links} master switch")


def _start_ray(prefix, *arguments):
    command = [*prefix, sys.executable, __file__, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, **pipes, text=True, bufsize=1)


def _serve(role, hidden=""):
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    if role == "server":
        print("waiting", flush=True)
    input()
    common = {"num_cpus": 1, "object_store_memory": _STORE}
    if role == "head":
        ours = RayParams(
            node_ip_address=RIG, gcs_server_port=6379, include_dashboard=False, **common
        )
    else:
        import socket

        socket.sethostname("server")
        for words in ("link set lo up", f"address add {SERVER}/24 dev eth0", "link set eth0 up"):
            _ip(words)
        if hidden:
            subprocess.run(["mount", "-t", "tmpfs", "none", hidden], check=True)
        ours = RayParams(node_ip_address=SERVER, gcs_address=ADDRESS, num_gpus=1, **common)
    node = Node(ours, head=role == "head")
    print("up" if node.all_processes else "down", flush=True)
    time.sleep(1e6)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
