"""One Ray actor for each process of a plan. Ray places and watches them, but carries no message."""

import concurrent.futures
import inspect
import math
import os
import sys
import threading
from concurrent.futures import Future
from typing import Any

import ray
from ray import cloudpickle

from ..errors import GraphError, NodeError
from ..plan import Edge, Plan
from ..runtime.inbox import Inbox
from ..runtime.reactor import Reactor
from ..short_forms import Items
from ..tap import Tap
from ..transport.linked_worker import CONNECT_TIMEOUT, LinkedWorker
from ..transport.receiver import Receiver
from ..transport.wire import Listener
from .actor import Actor, Surroundings
from .embedded_ray import ensure_ray
from .handle import CLOSE_TIMEOUT, Handle, ThreadHandle

_CONCURRENT_CALLS = 32


class ActorHandle:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._tap_readers: list[threading.Thread] = []
        # No CPUs, because Ray would hold them for life and make further actors wait.
        options = {"num_cpus": 0, "max_concurrency": _CONCURRENT_CALLS}
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        self._actor: Any = ray.remote(Actor).options(**options, label_selector=here).remote()

    def load(self, pickled: bytes, is_embedded: bool) -> Future[Any]:
        ours = {k: v for k, v in os.environ.items() if is_embedded and not k.startswith("RAY_")}
        threads = next(iter(self.plan.nodes.values())).threads
        surroundings = Surroundings(os.getcwd(), sys.path, ours, threads)
        future: Future[Any] = self._actor.load.remote(surroundings, pickled).future()
        return future

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = self._actor.call.remote(method, *arguments).future()
        return future

    def tap(self, edge: Edge, tap: Tap[Any]) -> None:
        listener = Listener()
        try:
            self.call("attach_remote", edge, listener.address).result()
            _, sock = listener.accept(CONNECT_TIMEOUT)
        finally:
            listener.close()
        reactor = Reactor()
        arguments = Receiver(Inbox(edge), sock, reactor), reactor, tap
        reader = threading.Thread(target=_read_tap, args=arguments, name="ranvier-tap", daemon=True)
        self._tap_readers.append(reader)
        reader.start()

    def close(self) -> None:
        for reader in self._tap_readers:
            reader.join(CLOSE_TIMEOUT)
        concurrent.futures.wait([self.call("close", CLOSE_TIMEOUT)], 2 * CLOSE_TIMEOUT)
        ray.kill(self._actor)


def _read_tap(receiver: Receiver, reactor: Reactor, tap: Tap[Any]) -> None:
    inbox, missed = receiver.inbox, 0
    try:
        while not receiver.sync():
            reactor.poll(math.inf)
            missed, before = inbox.counts.dropped + receiver.dropped_by_sender, missed
            tap._count_missed(missed - before)
            while stamp := inbox.peek():
                tap._put(stamp, inbox.take())
    finally:
        tap._end()
        receiver.close()
        reactor.close()


def open_workers(plan: Plan, handles: list[Handle]) -> None:
    """Start and link a worker for each process, adding to `handles` what must be closed."""
    parts = list(plan.processes().values())
    pickles = [None if _reads_generator(part) else _pickle(part) for part in parts]
    is_embedded = ensure_ray()
    loading = []
    for part, pickled in zip(parts, pickles, strict=True):
        if pickled is None:
            handles.append(ThreadHandle(part, LinkedWorker(part)))
            loading.append(handles[-1].call("address"))
        else:
            handles.append(handle := ActorHandle(part))
            loading.append(handle.load(pickled, is_embedded))
    addresses = {}
    for part, future in zip(parts, loading, strict=True):
        try:
            addresses.update(dict.fromkeys(part.nodes, future.result()))
        except ray.exceptions.RayError as error:
            raise NodeError(
                ", ".join(part.nodes), "its process did not start", str(error)
            ) from None
    for future in [handle.call("link", addresses) for handle in handles]:
        future.result()


def _reads_generator(plan: Plan) -> bool:
    nodes = [placed.node for placed in plan.nodes.values()]
    return any(isinstance(node, Items) and inspect.isgenerator(node.iterable) for node in nodes)


def _pickle(plan: Plan) -> bytes:
    try:
        pickled: bytes = cloudpickle.dumps(plan)
    except Exception as error:
        raise GraphError(
            f"'{', '.join(plan.nodes)}' cannot be sent to its process ({error}); open files, "
            "devices and locks in setup(), not in fields or globals"
        ) from error
    return pickled
