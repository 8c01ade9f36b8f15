"""A worker whose edges may lead to other processes."""

from ..metrics import EdgeStats
from ..plan import Edge, Plan
from ..runtime.outlet import Outlet
from ..runtime.worker import Worker
from .receiver import Receiver
from .sender import Sender
from .wire import Address, Listener, dial

CONNECT_TIMEOUT = 120.0


class LinkedWorker(Worker):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._listener = Listener()
        self._ends: dict[str, Sender | Receiver] = {}

    def address(self) -> Address:
        return self._listener.address

    def link(self, addresses: dict[str, Address]) -> None:
        """Open the edges to and from other processes, given where each node listens."""
        self._between_handlers(lambda: self._link(addresses))

    def attach_remote(self, edge: Edge, address: Address) -> None:
        """Feed a tap that listens at `address`."""

        def attach() -> None:
            sender = Sender(edge, dial(address, 0), self._scheduler.reactor)
            runner = self._runners[edge.source.node]
            self._scheduler.links.append(sender)
            runner.add_outlet(sender)

        self._between_handlers(attach)

    def close(self, timeout: float) -> None:
        self._listener.close()
        super().close(timeout)

    def _link(self, addresses: dict[str, Address]) -> None:
        reactor, edges, here = self._scheduler.reactor, self._plan.edges, self._plan.nodes
        for number, edge in enumerate(edges):
            if edge.source.node in here and edge.target.node not in here:
                self._add(edge, Sender(edge, dial(addresses[edge.target.node], number), reactor))
        for _ in [e for e in edges if e.target.node in here and e.source.node not in here]:
            number, sock = self._listener.accept(CONNECT_TIMEOUT)
            self._add(edges[number], Receiver(self._inboxes[edges[number].name], sock, reactor))
        self._listener.close()

    def _add(self, edge: Edge, end: Sender | Receiver) -> None:
        self._ends[edge.name] = end
        self._scheduler.links.append(end)

    def _open_outlet(self, edge: Edge) -> Outlet:
        end = self._ends.get(edge.name)
        return end if isinstance(end, Sender) else super()._open_outlet(edge)

    def _witnessed(self) -> dict[str, EdgeStats]:
        return {name: end.witnessed.copy() for name, end in self._ends.copy().items()}
