"""Telling the user of a guess, a degraded result or a loop that cannot fire."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar

from .text import printable

MOST_NOTICES = 100
"""From one node. A fault that recurs under ever new words must not fill the memory."""


class Notice(UserWarning):
    """Something that the user would want to know, though the work goes on.

    `text` is what was said, and `node` the node that said it, or "" outside a graph.
    """

    def __init__(self, text: str, node: str = "") -> None:
        super().__init__(text, node)
        self.text = text
        self.node = node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Notice) and self.args == other.args

    def __hash__(self) -> int:
        return hash(self.args)

    def __str__(self) -> str:
        return printable(f"'{self.node}': {self.text}" if self.node else self.text)


def notice(text: str | Notice, *, topic: str | None = None) -> None:
    """Tell the user something, from a node's code or from a function that a node calls.

    In a run, it becomes a `Notice` warning in the launching process and an entry of
    `Stats.notices`, and so reaches the terminal, the page, the summary and the report. A node's
    text is passed on once, as is the first of all its texts with the same `topic`. Outside a
    run, it is a warning at once.

    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     notice("The rate is a guess.")
    >>> print(caught[0].message)
    The rate is a guess.
    """
    raised = text if isinstance(text, Notice) else Notice(str(text))
    if (notices := current_notices.get()) is None:
        warn(raised)
    else:
        notices.add(raised, topic)


def warn(raised: Notice) -> None:
    # With no registry, so that a second run in one process is told as well.
    warnings.warn_explicit(raised, type(raised), "ranvier", 0)


class NodeNotices:
    """The notices of one node, each once. A thread of the node's own may call `add` too."""

    def __init__(self, node: str) -> None:
        self.announce: Callable[[Notice], object] = warn
        self.record: Callable[[Notice], object] = lambda raised: None
        self._node = node
        self._by_topic: dict[str, Notice] = {}

    def add(self, raised: Notice, topic: str | None = None) -> None:
        topic = topic or raised.text
        if topic not in self._by_topic and len(self._by_topic) >= MOST_NOTICES:
            topic, raised = "", Notice(f"Its notices after the first {MOST_NOTICES} are left out.")
        if topic not in self._by_topic:
            self._by_topic[topic] = named = type(raised)(raised.text, self._node)
            self.announce(named)
            self.record(named)

    def all(self) -> list[Notice]:
        return [*self._by_topic.values()]


current_notices: ContextVar[NodeNotices | None] = ContextVar("current_notices", default=None)
"""Those of the node whose code is running."""
