"""The sending end of an edge."""

from abc import ABC, abstractmethod

from ..base.errors import PayloadError
from ..base.stamp import Stamp
from ..codec.parcel import Blank, Parcel
from ..model.plan import Edge
from ..stats.metrics import EdgeStats
from .inbox import Inbox


class Outlet(ABC):
    """One edge, as its sender sees it. A subclass carries the messages."""

    def __init__(self, edge: Edge, leaves_process: bool) -> None:
        self.edge = edge
        self.counts = EdgeStats()
        self.pushes_back = edge.pushes_back
        self.wakes_receiver = False
        self.follows_live = False
        """Whether a live source feeds it. Waiting out a restart would then cost every branch."""
        self._leaves_process = leaves_process

    def send(self, stamp: Stamp, parcel: Parcel, can_wait: bool = True) -> None:
        if parcel.on_device and self._leaves_process:
            raise PayloadError(
                f"{self.edge.name}: a CUDA array cannot leave its process; give both nodes the "
                "same process=, or copy the array to the host"
            )
        self.counts.sent += 1
        if self.pushes_back and self.is_full() and (not can_wait or self.sheds()):
            self.counts.reasons["overrun"] += 1
        else:
            self._carry(stamp, parcel)

    def wake_receiver(self) -> None:  # noqa: B027
        """A message is about to be packed, and a receiver that sleeps can wake meanwhile."""

    def lease(self, size: int) -> Blank | None:
        """Memory that this edge can carry without a copy, if it has any of its own."""
        return None

    def sheds(self) -> bool:
        return self.follows_live and self.is_receiver_down()

    def is_receiver_down(self) -> bool:
        return False

    def is_full(self) -> bool:
        return False

    def mark(self, stamp: Stamp) -> None:  # noqa: B027
        """A tap leaves it at this, since it shows messages and a mark is none."""

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def _carry(self, stamp: Stamp, parcel: Parcel) -> None: ...


class LocalOutlet(Outlet):
    """Feeds an inbox in the same process."""

    def __init__(self, inbox: Inbox, leaves_process: bool = False) -> None:
        super().__init__(inbox.edge, leaves_process)
        self._inbox = inbox

    def is_receiver_down(self) -> bool:
        return self._inbox.is_down

    def is_full(self) -> bool:
        return len(self._inbox.queue) >= self.edge.policy.size

    def mark(self, stamp: Stamp) -> None:
        self._inbox.mark(stamp)

    def end(self) -> None:
        self._inbox.sender_ended = True

    def _carry(self, stamp: Stamp, parcel: Parcel) -> None:
        self._inbox.put(stamp, parcel.frozen())
