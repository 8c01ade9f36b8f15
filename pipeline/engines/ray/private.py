"""Every use of Ray's private parts, which any release of Ray may change.

What keeps Ray off the network, or an actuator safe, fails the launch if it cannot be done. What
only makes Ray quicker or tidier is left out, with a warning in the log.
"""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from subprocess import Popen
from typing import Any

import ray

from ...base.errors import RanvierError
from .priority import let_thread_give_way

_log = logging.getLogger("ranvier")


@contextlib.contextmanager
def _required(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RanvierError(
            f"cannot {purpose} with Ray {ray.__version__} ({error!r}); install the version of Ray "
            "that Ranvier requires"
        ) from error


@contextlib.contextmanager
def _optional(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning(
            "Cannot %s with Ray %s (%r). The run goes on.", purpose, ray.__version__, error
        )


def _replace(owner: object, name: str, value: object) -> Any:
    """Returns the old value. To assign a name that Ray no longer has would silently do nothing."""
    old = getattr(owner, name)
    setattr(owner, name, value)
    return old


def start(folder: str, **options: Any) -> None:
    """`ray.init` on loopback, under today's environment, with its files in `folder`."""
    # Ray read all of these at import, which the caller may have done.
    with _required("keep Ray on loopback"):
        from ray._private import ray_constants

        _replace(ray_constants, "ENABLE_RAY_CLUSTER", False)
    with _required("give Ray its settings and a token of its own"):
        from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()  # it may hold an earlier instance's
    with _optional("keep the nodes' prints from being folded into one"):
        from ray._private import ray_logging

        _replace(ray_logging, "RAY_DEDUP_LOGS", False)
    with contextlib.ExitStack() as undo:
        # They have nothing to do on one machine, take a third of the start, and have no option.
        with _optional("leave out the autoscaler's monitor and the dashboard"):
            from ray._private.node import Node

            for name in ("start_monitor", "start_api_server"):
                undo.callback(setattr, Node, name, _replace(Node, name, lambda *_, **__: None))
        ray.init(_temp_dir=folder, **options)


def adjust_processes(kill: Callable[[Popen[bytes]], None]) -> None:
    """After `start`. `kill` is how Ray's shutdown is to end each of its processes."""
    with _optional("hasten Ray's shutdown and lower the priority of its log monitor"):
        from ray._private import ray_constants, worker

        assert worker._global_node is not None
        processes = worker._global_node.all_processes
        for started in itertools.chain(*processes.values()):
            started.process.terminate = functools.partial(kill, started.process)
        # It passes on what nodes print, and looks for that ten times a second.
        [log_monitor] = processes[ray_constants.PROCESS_TYPE_LOG_MONITOR]
        let_thread_give_way(log_monitor.process.pid)


def free_gpus() -> dict[str, float]:
    """By the id of the machine."""
    with _required("tell which GPUs are free"):
        from ray._private.state import available_resources_per_node

        return {key: free.get("GPU", 0) for key, free in available_resources_per_node().items()}
