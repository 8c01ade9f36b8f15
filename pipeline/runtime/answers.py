"""Holding a learner's answers until the message at which they are due. See `Input.expect`."""

from collections import deque

from ..base.stamp import Stamp
from .inbox import Inbox, same_stream
from .tasks import EdgeTask


class Answers:
    """The questions that a node has asked on one input, and whose answers it awaits."""

    def __init__(self, task: EdgeTask, forward: list[Inbox]) -> None:
        self.task = task
        self.asked: deque[tuple[Stamp, int]] = deque()
        """Each open question's stamp, and the sequence number at which its answer applies."""
        self._forward = [inbox for inbox in forward if inbox is not task.inbox]

    def holds_next(self) -> bool:
        """Whether the next message is an answer, which only `settle` may deliver."""
        head = self.task.inbox.peek()
        if head is None or not self.asked:
            return False
        question = self.asked[0][0]
        return same_stream(head, question) and head.seq >= question.seq

    def is_due(self) -> bool:
        if not self.asked:
            return False
        question, due = self.asked[0]
        for inbox in self._forward:
            head = inbox.peek()
            if head is not None and head.seq >= due and same_stream(head, question):
                return True
        return all(inbox.exhausted for inbox in self._forward)

    def settle(self) -> bool:
        """Take one step towards closing the oldest question. False if it must be waited for."""
        if self.task.inbox.silent_through(self.asked[0][0]):
            self.asked.popleft()
            return True
        return self.task.run()
