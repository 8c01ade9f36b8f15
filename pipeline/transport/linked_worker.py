"""Connecting a worker's edges to other processes.

At launch the sender of each edge calls its receiver. Later, a new process calls all of its peers.
"""

import contextlib
import functools
import socket
import threading
from collections.abc import Iterable, Set
from typing import Any, NamedTuple

from ..model.plan import Edge, Plan
from ..runtime.outlet import Outlet
from ..runtime.reactor import Reactor
from ..runtime.reports import CountsKey
from ..runtime.worker import Worker, WorkerConfig
from ..stats.metrics import EdgeStats
from .receiver import Receiver
from .sender import KeepingSender, Sender
from .wire import Address, LocalListener, LocalWire, Opener, dial

CONNECT_TIMEOUT = 120.0
DIAL_TIMEOUT = 10.0


class Network(NamedTuple):
    """How a process reaches other hosts."""

    ip: str
    keys: Any


def reach(where: Any, number: int, process: int, network: Network | None) -> Any:
    """A socket to a listening process. Raises OSError."""
    if isinstance(where, Address):
        return dial(where, number, process)
    from . import remote

    assert network is not None
    return remote.call(network.keys, where, DIAL_TIMEOUT)


def opener(sock: Any, reactor: Reactor) -> Opener:
    if isinstance(sock, socket.socket):
        return functools.partial(LocalWire, sock, reactor)
    from .remote import RemoteWire

    return functools.partial(RemoteWire, sock, reactor)


class LinkedWorker(Worker):
    """A worker that also opens, keeps and replaces edges to other processes."""

    def __init__(self, plan: Plan, config: WorkerConfig, network: Network | None) -> None:
        self._network = network
        self._edges = list(plan.edges)
        """By number. Taps follow the graph's own."""
        self._numbers = {edge.name: number for number, edge in enumerate(plan.edges)}
        self._senders: dict[int, Sender] = {}
        self._receivers: dict[int, Receiver] = {}
        self._peers: dict[int, int] = {}
        """The process at the other end of each edge."""
        self._former: dict[CountsKey, EdgeStats] = {}
        self._linked = threading.Condition()
        super().__init__(plan, config)
        self._scheduler.spin = max(placed.spin for placed in plan.nodes.values())
        self._listener = LocalListener()
        threading.Thread(target=self._accept, name="ranvier-listener", daemon=True).start()

    def address(self) -> Address:
        return self._listener.address

    def offer(self, number: int, peer: int) -> Any:
        """Where a process on another host can call for an edge."""
        from . import remote

        assert self._network is not None
        sock, address = remote.listen(self._network.keys, self._network.ip)

        def wait() -> None:
            with contextlib.suppress(TimeoutError):  # the caller reports it
                remote.await_caller(sock, CONNECT_TIMEOUT)
                self._hand_over(number, peer, sock)

        threading.Thread(target=wait, name="ranvier-offer", daemon=True).start()
        return address

    def dial(self, calls: list[tuple[int, int, Any]]) -> dict[int, str]:
        """Call each (edge, process, place). Returns why, for each edge that could not be opened."""
        failures = {}
        for number, peer, where in calls:
            try:
                sock = reach(where, number, self._config.process, self._network)
            except OSError as error:
                failures[number] = str(error)
                self._note_break(peer)
            else:
                self._hand_over(number, peer, sock)
        return failures

    def await_links(self, peers: dict[int, int], timeout: float) -> bool:
        """Whether these edges have come to lead to these processes."""
        with self._linked:
            return self._linked.wait_for(lambda: peers.items() <= self._peers.items(), timeout)

    def add_tap(self, edge: Edge) -> int:
        """The number by which the launching process can call for it."""
        with self._linked:
            self._edges.append(edge)
            return len(self._edges) - 1

    def sever(self, peer: int) -> None:
        self._scheduler.submit(
            lambda: self._disconnect([n for n, other in self._peers.items() if other == peer])
        )

    def abandon(self, names: Set[str]) -> None:
        def abandon() -> None:
            for number, edge in enumerate(self._plan.edges):
                if edge.target.node in names and number in self._senders:
                    self._senders[number].close()
                elif edge.source.node in names and edge.name in self._inboxes:
                    self._disconnect([number])
                    self._inboxes[edge.name].sender_ended = True

        self._scheduler.submit(abandon)

    def close(self, timeout: float) -> None:
        self._listener.close()
        super().close(timeout)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # closed
            while True:
                self._hand_over(*self._listener.accept(None))

    def _hand_over(self, number: int, peer: int, sock: Any) -> None:
        def check(attached: Any) -> None:
            if attached.exception():
                sock.close()  # which the other end reports

        self._scheduler.submit(lambda: self._attach(number, peer, sock)).add_done_callback(check)

    def _attach(self, number: int, peer: int, sock: Any) -> None:
        edge, scheduler = self._edges[number], self._scheduler
        open_wire = opener(sock, scheduler.reactor)
        self._disconnect([number])
        if number >= len(self._plan.edges):
            kind = KeepingSender if edge.max_bytes else Sender
            tap: Sender = kind(edge, lambda: tap.close())
            tap.connect(open_wire)
            scheduler.links.append(tap)
            self._add_tap(tap)
        elif sender := self._senders.get(number):
            if not sender.backlog:
                self._runners[edge.source.node].outputs.send_retained(sender)
            sender.connect(open_wire)
        else:
            if old := self._receivers.get(number):
                scheduler.links.remove(old)
            on_break = functools.partial(self._note_break, peer)
            self._receivers[number] = Receiver(self._inboxes[edge.name], open_wire, on_break)
            scheduler.links.append(self._receivers[number])
        with self._linked:
            self._peers[number] = peer
            self._linked.notify_all()

    def _disconnect(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            end = self._senders.get(number) or self._receivers.get(number)
            if end and number in self._peers:
                end.disconnect()
                with self._linked:
                    self._former[self._key_of_peer(number)] = end.witnessed
                    del self._peers[number]

    def _note_break(self, peer: int) -> None:
        self._out_of_reach.add(peer)
        self._scheduler.events.put(None)

    def _open_outlet(self, edge: Edge) -> Outlet:
        if edge.target.node in self._plan.nodes:
            return super()._open_outlet(edge)
        number = self._numbers[edge.name]
        self._senders[number] = Sender(edge, lambda: self._note_break(self._peers[number]))
        self._scheduler.links.append(self._senders[number])
        return self._senders[number]

    def _key_of_peer(self, number: int) -> CountsKey:
        name, peer = self._edges[number].name, self._peers[number]
        return CountsKey(name, "receiver" if number in self._senders else "sender", peer)

    def _counts(self) -> dict[CountsKey, EdgeStats]:
        counts = super()._counts()
        with self._linked:
            counts |= self._former
            for number in self._peers:
                if end := self._senders.get(number) or self._receivers.get(number):
                    counts[self._key_of_peer(number)] = end.witnessed.copy()
        return counts

    def _unanswered(self) -> dict[str, int]:
        return {sender.edge.name: sender.unanswered for sender in self._senders.values()}
