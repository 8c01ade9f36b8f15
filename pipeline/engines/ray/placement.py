"""Choosing a machine of the Ray cluster for each process."""

import socket
import time
from dataclasses import dataclass

import ray

from ...base.errors import GraphError, RanvierError, suggest
from ...model.plan import Plan
from .private import free_gpus

_ANSWER_TIMEOUT = 1.0
_STALE_FOR = 1.5
"""Ray takes a moment to show a GPU as free again."""


@dataclass
class Machine:
    """One living host of the Ray cluster."""

    id: str
    ip: str
    port: int
    names: list[str]
    gpus: float
    free_gpus: float
    is_here: bool

    def answers(self) -> bool:
        """Whether its Ray can be reached now."""
        try:
            socket.create_connection((self.ip, self.port), _ANSWER_TIMEOUT).close()
        except OSError:
            return False
        return True


def survey(needs_gpus: bool) -> list[Machine]:
    """The living machines, this one first."""
    if not ray.is_initialized():  # asking Ray anything would start another, without our settings
        raise RanvierError("Ray has been shut down")
    here, free = ray.get_runtime_context().get_node_id(), free_gpus() if needs_gpus else {}
    machines = []
    for node in filter(lambda node: node["Alive"], ray.nodes()):
        key, ip = node["NodeID"], node["NodeManagerAddress"]
        names = [name for name in (node["Labels"].get("host"), node["NodeManagerHostname"]) if name]
        names += [ip, "localhost"] if key == here else [ip]
        gpus = node["Resources"].get("GPU", 0), free.get(key, 0)
        machines.append(Machine(key, ip, node["NodeManagerPort"], names, *gpus, key == here))
    return sorted(machines, key=lambda machine: not machine.is_here)


def place(parts: dict[str, Plan], avoided: frozenset[str] = frozenset()) -> dict[str, Machine]:
    """Raises GraphError, with the reason, for a request that cannot be met."""
    try:
        return _place_all(parts, avoided)
    except _Taken:
        time.sleep(_STALE_FOR)
        return _place_all(parts, avoided)


class _Taken(GraphError):
    """The GPUs exist, but are in use."""


def _place_all(parts: dict[str, Plan], avoided: frozenset[str]) -> dict[str, Machine]:
    needs_gpus = any(part.placement.gpus for part in parts.values())
    machines = [machine for machine in survey(needs_gpus) if machine.id not in avoided]
    # Those that can go to one host only choose first, and among them the greediest.
    order = sorted(parts, key=lambda n: (not parts[n].placement.host, -parts[n].placement.gpus))
    return {name: _choose(parts[name], machines) for name in order}


def _choose(part: Plan, machines: list[Machine]) -> Machine:
    host, gpus, who = part.placement.host, part.placement.gpus, f"'{', '.join(part.nodes)}'"
    if host is None:
        candidates = [machine for machine in machines if gpus or machine.is_here]
    else:
        candidates = [machine for machine in machines if host in machine.names]
    if not candidates:
        known = dict.fromkeys(name for machine in machines for name in machine.names)
        raise GraphError(
            f"{who} asks for the host '{host or 'localhost'}', which is not in the Ray cluster. "
            + suggest(host or "", known)
        )
    for machine in candidates:
        if machine.free_gpus >= gpus - 1e-9:
            machine.free_gpus -= gpus
            return machine
    offers = "; ".join(f"{m.names[0]} has {m.free_gpus:g} of {m.gpus:g} free" for m in candidates)
    kind = _Taken if any(machine.gpus >= gpus for machine in candidates) else GraphError
    raise kind(f"{who} asks for {gpus:g} GPU(s), but {offers}")
