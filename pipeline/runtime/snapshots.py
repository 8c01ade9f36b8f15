"""When a process's nodes are snapshotted: between frames, and never for long."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable

from ..base.stamp import now
from ..model.node import Node
from ..stats.metrics import NodeState
from .reports import Snapshot
from .runner import Runner

PERIOD = 1.0
_GRACE = 0.5
"""How long a snapshot that is due waits for the lull after a frame."""
_SHORTEST_GAP = 0.02
_SHARE_OF_TIME, _SHARE_WHEN_PUBLISHING = 0.02, 0.05


def has_state(runner: Runner) -> bool:
    return bool(runner.outputs.retaining) or type(runner.node).snapshot is not Node.snapshot


@dataclasses.dataclass
class Snapshots:
    """Takes the snapshots of a process's nodes together, so that they fit each other."""

    runners: list[Runner]
    is_alone: bool
    guarded: Callable[[Runner, Callable[[], object]], bool]
    announce: Callable[[], None]

    def __post_init__(self) -> None:
        self.latest: dict[str, Snapshot] = {}
        self._shipped: dict[str, Snapshot] = {}
        self._calls = 0
        self._due = now() + PERIOD
        self._earliest = 0.0
        self._shipments = 0
        self._shipping = threading.Condition()
        for runner in self.runners:
            runner.save = functools.partial(self._save, runner)

    def take_if_due(self, is_idle: bool) -> None:
        time = now()
        if time < self._earliest:
            return
        # Receivers now act on what was published, so a restart should not go back behind it.
        is_urgent = (is_idle or self.is_alone) and self._has_published()
        if is_urgent or (time >= self._due + (0 if is_idle else _GRACE) and self._has_changed()):
            self._calls = self._count_calls()
            for runner in self.runners:
                if runner.state is NodeState.RUNNING:
                    self.guarded(runner, functools.partial(self._take, runner))
                runner.outputs.has_published = False
            cost = now() - time
            self._earliest = time + max(_SHORTEST_GAP, cost / _SHARE_WHEN_PUBLISHING)
            self._due = time + max(PERIOD, cost / _SHARE_OF_TIME)
            self.announce()

    def inherit(self, name: str, snapshot: Snapshot) -> None:
        self.latest[name] = self._shipped[name] = snapshot

    def ship(self) -> dict[str, Snapshot]:
        """What the launching process does not have yet. Safe from one other thread."""
        with self._shipping:
            latest, news = self.latest.copy(), {}
            self._shipments += 1
            self._shipping.notify_all()
        for name, snapshot in latest.items():
            last, self._shipped[name] = self._shipped.get(name), snapshot
            if snapshot is not last:
                state = snapshot.state.minus(last.state) if last else snapshot.state
                news[name] = dataclasses.replace(snapshot, state=state)
        return news

    def next_due(self) -> float:
        if self._has_published():
            return self._earliest
        return self._due + _GRACE if self._has_changed() else math.inf

    def _take(self, runner: Runner) -> None:
        self.latest[runner.name] = runner.take_snapshot(self.latest.get(runner.name))

    def _save(self, runner: Runner) -> None:
        snapshot = runner.take_snapshot(self.latest.get(runner.name), in_handler=True)
        with self._shipping:
            self.latest[runner.name] = snapshot
            # The launching process asks for another shipment only once it has filed the last.
            filed = self._shipments + 2
            while self._shipments < filed:
                self.announce()
                self._shipping.wait()

    def _has_published(self) -> bool:
        return any(runner.outputs.has_published for runner in self.runners)

    def _has_changed(self) -> bool:
        return self._count_calls() != self._calls

    def _count_calls(self) -> int:
        return sum(runner.caller.busy.count for runner in self.runners)
