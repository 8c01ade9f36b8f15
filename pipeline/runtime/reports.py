"""What a worker tells the launching process."""

import pickle
import traceback
from dataclasses import dataclass

from ..errors import NodeError
from ..metrics import EdgeStats, NodeStats
from ..stamp import now


@dataclass(frozen=True)
class Failure:
    node: str
    reason: str
    time: float
    traceback: str = ""
    cause: BaseException | None = None

    @staticmethod
    def of(node: str, error: BaseException) -> "Failure":
        text = "".join(traceback.format_exception(error))
        return Failure(node, str(error) or type(error).__name__, now(), text, error)

    def as_error(self) -> NodeError:
        error = NodeError(self.node, self.reason, self.traceback)
        error.__cause__ = self.cause
        return error

    def __reduce__(self) -> tuple[object, ...]:
        try:
            cause = pickle.loads(pickle.dumps(self.cause))
        except Exception:  # not every exception can be rebuilt; its traceback tells the same
            cause = None
        return Failure, (self.node, self.reason, self.time, self.traceback, cause)


@dataclass(frozen=True)
class Report:
    nodes: dict[str, NodeStats]
    edges: dict[str, EdgeStats]
    """This process's share of each edge's counts."""
    witnessed: dict[str, EdgeStats]
    """What it saw of the other end's share, which stands in if that process dies."""
    busy: dict[str, float]
    """The node whose code is running, and for how many seconds it has been."""
    done: bool
