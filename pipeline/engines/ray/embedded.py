"""Joining a Ray cluster, or starting a Ray that touches neither network nor the user's home."""

import contextlib
import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from subprocess import DEVNULL, Popen

import ray

from ...base.errors import InputError
from ...runtime import signals
from . import private
from .cleanup import kill_processes_living_in

_KNOCK_TIMEOUT = 3.0
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means "bind loopback"
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
    # Short of memory, Ray would kill a worker with no teardown, and have Linux choose one first.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_oom_score_adjustment": "0",
    # Ray dies with the launching process. Its workers must not follow before actuators are safe.
    "RAY_raylet_death_check_interval_milliseconds": "86400000",
    # Nothing reads these, and gathering them wakes threads in every process.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "SPT_NOENV": "1",  # or a worker's title overwrites the environment that cleanup.py reads
}
_OBJECT_STORE_BYTES = 100 << 20  # it carries commands and snapshots only
_LONGEST_TEMP = 20  # Ray's sockets lie below it, and a socket's path has 103 bytes at most
_starting = threading.Lock()
_session: str | None = None
_joined: list[str] = []


def join_cluster(address: str) -> None:
    """Connect to a running Ray. That starts no Ray process here, so nothing looks outward."""
    with _starting:
        if ray.is_initialized():
            current = ray.get_runtime_context().gcs_address
            if address not in ("auto", current, *_joined):
                raise InputError(
                    f"cannot join {address}: this process already uses the Ray at {current}"
                )
            return
        if address != "auto":
            _knock(address)
        try:
            with _environment({"RAY_USAGE_STATS_ENABLED": "0"}):
                ray.init(address=address, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
        _joined[:] = [address]


def _knock(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16) or "/" in host:
        raise InputError(f"address must be the HOST:PORT of a Ray head, or auto, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _KNOCK_TIMEOUT).close()
    except OSError as error:
        raise InputError(
            f"no Ray cluster answers at {address}: {error.strerror or error}"
        ) from None


def ensure_ray() -> bool:
    """Start Ray unless it is running. True if the instance is ours, false if the caller's."""
    started: Future[bool] = Future()
    threading.Thread(target=_own_ray, args=[started], name="ranvier-ray", daemon=True).start()
    return started.result()


def _own_ray(started: Future[bool]) -> None:
    global _session
    try:
        with _starting:
            is_new = not ray.is_initialized()
            if is_new:
                # Ray's processes inherit this. They must outlast a signal to the whole group,
                # or the workers would die with them before the results are written.
                signals.set_blocked(True)
                _start()
                _session = ray.get_runtime_context().get_session_name()
            started.set_result(_session == ray.get_runtime_context().get_session_name())
    except BaseException as error:
        started.set_exception(error)
    else:
        if is_new:
            # Linux kills Ray's processes when the thread that started them ends.
            threading.Event().wait()


def _start() -> None:
    is_too_long = os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMP
    home = tempfile.mkdtemp(prefix="ranvier-", dir="/tmp" if is_too_long else None)
    cleanup = [sys.executable, "-I", "-S", str(Path(__file__).with_name("cleanup.py")), home]
    _leave_behind(cleanup)
    # Without this file, Ray asks three clouds' metadata services where it is running.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    own = {
        "HOME": home,
        "USERPROFILE": home,
        "PYTHONUSERBASE": site.getuserbase(),  # or the new home would hide the user's packages
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with _environment(_SETTINGS | own):
        private.start(
            os.path.join(home, "r"),  # Ray makes its folders writable by all, and leaves them
            address="local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
        )
    private.adjust_processes(lambda process: _kill(process, home))


def _kill(process: Popen[bytes], home: str) -> None:
    """How Ray's shutdown ends its processes, since they do not hear SIGTERM."""
    process.kill()
    kill_processes_living_in(home)


def _leave_behind(command: list[str]) -> None:
    """Start a process that is meant to outlive this one. Its input ends when this one does."""
    its_input, _held_until_exit = os.pipe()
    process = Popen(
        command, stdin=its_input, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
    )
    os.close(its_input)
    process.returncode = 0  # or Python would warn at exit that it still runs


@contextlib.contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
