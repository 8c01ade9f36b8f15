"""One Ray actor for each process of a plan. Ray places and watches them, but carries no message."""

import concurrent.futures
import functools
import inspect
import os
import sys
import time
from collections import defaultdict
from concurrent.futures import Future
from typing import Any

from ray import cloudpickle

from ...base.errors import GraphError, NodeError
from ...base.stamp import now
from ...model.node import is_realtime
from ...model.plan import Plan
from ...model.short_forms import Items
from ...runtime.worker import WorkerConfig
from ...transport.linked_worker import CONNECT_TIMEOUT, LinkedWorker, Network
from ..handle import Handle, ThreadHandle
from .actor import ProcessEnvironment
from .actor_handle import ActorHandle
from .embedded import ensure_ray, join_cluster
from .placement import Machine, place

HOST_PATIENCE = 60.0
"""How long a restart waits for a host that can take the process."""
_RELINK_PATIENCE = 1.0
_Handle = Handle[LinkedWorker]


class RayEngine:
    """Runs each process as a Ray actor. A plan that cannot be sent or placed is a GraphError."""

    def __init__(self, plan: Plan, address: str | None) -> None:
        self.parts = plan.processes()
        self._plan = plan
        self._pickles = {
            name: _pickle(part, plan)
            for name, part in self.parts.items()
            if not _stays_with_launcher(part)
        }
        if address is not None:
            join_cluster(address)
        self._is_embedded = ensure_ray()
        self._places = place(self.parts)
        self._keys = None
        if any(part.placement.host or part.placement.gpus for part in self.parts.values()):
            from ...transport.remote import new_keys

            self._keys = new_keys()
        self._opened: dict[str, Machine] = {}
        self._directory, self._module_path = os.getcwd(), [*sys.path]

    def open(self, part: str, config: WorkerConfig) -> _Handle:
        plan = self.parts[part]
        machine = self._place_again(part) if part in self._opened else self._places[part]
        self._opened[part] = machine
        network = self._keys and Network(machine.ip, self._keys)
        if part not in self._pickles:
            return ThreadHandle(plan, config.process, LinkedWorker(plan, config, network))
        if config.open_journal and not machine.is_here:
            from ...recording.files import Shipment
            from ...recording.journal import Journal

            open_journal = functools.partial(Journal, shipment := Shipment())
            config = WorkerConfig(config.process, config.lives, open_journal, shipment.take)
        ours = {k: v for k, v in os.environ.items() if self._is_embedded and k[:4] != "RAY_"}
        if plan.placement.gpus:
            ours.pop("CUDA_VISIBLE_DEVICES", None)  # Ray's says which are this process's
        is_live = any(is_realtime(placed.node) for placed in self._plan.nodes.values())
        environment = ProcessEnvironment(
            self._directory,
            self._module_path,
            ours,
            plan.placement.threads,
            is_embedded=self._is_embedded,
            is_remote=not machine.is_here,
            gives_way=is_live and all(each.node.is_background() for each in plan.nodes.values()),
        )
        load = environment, self._pickles[part], cloudpickle.dumps(config)
        return ActorHandle(plan, config.process, machine, network, *load)

    def link(self, new: list[_Handle], old: list[_Handle]) -> None:
        is_launch = len(new) == len(self.parts)
        owners = {node: handle for handle in [*old, *new] for node in handle.plan.nodes}
        addresses = {handle: handle.call(LinkedWorker.address) for handle in set(owners.values())}
        places: dict[_Handle, list[tuple[int, _Handle, Any]]] = {handle: [] for handle in new}
        for number, edge in enumerate(self._plan.edges):
            ends = owners.get(edge.source.node), owners.get(edge.target.node)
            caller, peer = ends if ends[0] in places else ends[::-1]
            if caller in places and caller and peer and peer is not caller:
                asked: Future[Any] = addresses[peer]
                if caller.host != peer.host:
                    asked = peer.call(LinkedWorker.offer, number, caller.process)
                places[caller].append((number, peer, asked))
        dialling, expected = [], defaultdict[_Handle, dict[int, int]](dict)
        for caller, wanted in places.items():
            calls = []
            for number, peer, asked in wanted:
                if asked.exception() is None:  # or the peer has died, and its successor will call
                    calls.append((number, peer.process, asked.result()))
                    expected[peer][number], expected[caller][number] = caller.process, peer.process
            dialling.append(caller.call(LinkedWorker.dial, calls))
        for future in dialling:
            for number, reason in ({} if future.exception() else future.result()).items():
                if is_launch:
                    edge = self._plan.edges[number]
                    raise NodeError(edge.source.node, f"cannot open {edge.name}: {reason}")
        # A peer in a long handler takes the call afterwards, and a restart need not wait for that.
        patience = CONNECT_TIMEOUT if is_launch else _RELINK_PATIENCE
        waits = [h.call(LinkedWorker.await_links, links, patience) for h, links in expected.items()]
        concurrent.futures.wait(waits, patience + 1)

    def _place_again(self, part: str) -> Machine:
        """Ray may still list a host that has been lost, so it must answer to be chosen."""
        last, deadline = self._opened[part], now() + HOST_PATIENCE
        while True:
            is_suspect = not (last.is_here or last.answers())
            try:
                return place({part: self.parts[part]}, frozenset([last.id] * is_suspect))[part]
            except GraphError:
                if now() > deadline:
                    raise
                time.sleep(0.5)


def _stays_with_launcher(plan: Plan) -> bool:
    nodes = [placed.node for placed in plan.nodes.values()]
    if not any(isinstance(node, Items) and inspect.isgenerator(node.iterable) for node in nodes):
        return False
    if plan.placement.host or plan.placement.gpus:
        raise GraphError(
            f"'{', '.join(plan.nodes)}' reads a generator, which cannot leave the launching "
            "process, so it takes no host or gpus"
        )
    return True


def _pickle(part: Plan, whole: Plan) -> bytes:
    """With it go the classes of what it may get from another host, where only their names come."""
    crosses = any(placed.host or placed.gpus for placed in whole.nodes.values())
    sources = [edge.source for edge in whole.edges if crosses and edge.target.node in part.nodes]
    ports = [whole.nodes[node].node._layout.outputs.get(port) for node, port in sources]
    try:
        pickled: bytes = cloudpickle.dumps((part, [port._type for port in ports if port]))
    except Exception as error:
        raise GraphError(
            f"'{', '.join(part.nodes)}' cannot be sent to its process ({error}); open files, "
            "devices and locks in setup(), not in fields or globals"
        ) from error
    return pickled
