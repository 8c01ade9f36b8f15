"""After a stop: whether the nodes that are still at work are worth waiting for."""

import math
from collections.abc import Mapping

from ..base.stamp import now
from ..codec.type_names import is_ours
from ..model.node import Node
from ..model.plan import Plan
from ..stats.metrics import Stats

DRAIN_TIMEOUT = 10.0
"""For how long devices may drain, and the others may be without progress."""
_WRITER_PATIENCE = 30.0  # a disk may stall
_FLUSH_PATIENCE = 600.0

Late = Mapping[str, tuple[str, float]]
"""Each node that has not ended, with the method that it is in, if any, and for how many seconds."""


def is_device(node: Node) -> bool:
    """Whether it says that it touches the world. A sink that says nothing may be a writer."""
    says_so = type(node).is_external is not Node.is_external and node.is_external()
    return says_so and not node.is_background()


class Drain:
    """The progress of a run that has been told to stop."""

    def __init__(self, plan: Plan) -> None:
        self.began = self._moved_at = now()
        self._plan = plan
        self._fewest_late = self._fewest_waiting = self._delivered = math.inf

    def losers(self, late: Late) -> list[str]:
        """Those whose results would be incomplete if they were ended now."""
        plan = self._plan
        return [n for n in late if not (plan.is_source(n) or is_device(plan.nodes[n].node))]

    def unflushed_devices(self, late: Late) -> list[str]:
        """Those that a user may have meant as writers, since they have a `flush()` of theirs."""
        nodes = {n: self._plan.nodes[n].node for n in late if not self._plan.is_source(n)}
        return [
            name
            for name, node in nodes.items()
            if is_device(node)
            and not is_ours(node.flush.__module__)
            and late[name][0] not in ("flush", "teardown")
        ]

    def is_moving(self, late: Late, stats: Stats) -> bool:
        stuck = {name for name, call in late.items() if call[1] > self._patience(name, call[0])}
        # Behind a stuck node a timer could send for ever, so there only a shorter queue counts.
        behind = self._plan.downstream(stuck, with_feedback=False)
        edges = [
            (edge.target.node in behind, stats.edges[edge.name])
            for edge in self._plan.edges
            if not edge.feedback
        ]
        waiting = sum(counts.waiting for _, counts in edges)
        delivered = sum(counts.delivered for is_behind, counts in edges if not is_behind)
        has_shrunk = len(late) < self._fewest_late or waiting < self._fewest_waiting
        if has_shrunk or delivered > self._delivered:
            self._moved_at = now()
        self._fewest_late, self._delivered = min(self._fewest_late, len(late)), delivered
        self._fewest_waiting = min(self._fewest_waiting, waiting)
        still = now() - self._moved_at
        if not (self.losers(late) or any(method == "flush" for method, _ in late.values())):
            return False
        return still < DRAIN_TIMEOUT or any(
            method and still < self._patience(name, method) and name not in stuck
            for name, (method, _) in late.items()
        )

    def _patience(self, name: str, method: str) -> float:
        node = self._plan.nodes[name].node
        if is_device(node):
            return DRAIN_TIMEOUT
        if method in ("flush", "teardown"):
            return _FLUSH_PATIENCE
        is_writer = node.is_background() or not node._layout.outputs
        return _WRITER_PATIENCE if is_writer and not self._plan.is_source(name) else DRAIN_TIMEOUT
