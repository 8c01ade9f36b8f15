"""The queue of jobs that the supervisor's thread works off."""

import contextlib
import heapq
import itertools
import math
import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from ..base.stamp import now

T = TypeVar("T")
Job = Callable[[], object]


class EventLoop:
    """Runs jobs one at a time on the thread that calls `run_next`, so they need no locks."""

    def __init__(self) -> None:
        self._ready: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._timed: list[tuple[float, int, Job]] = []
        self._order = itertools.count()

    def soon(self, job: Job) -> None:
        """Safe from any thread."""
        self._ready.put(job)

    def when(self, future: Future[T], job: Callable[[Future[T]], object]) -> None:
        """Safe from any thread."""
        future.add_done_callback(lambda _: self.soon(lambda: job(future)))

    def after(self, seconds: float, job: Job) -> None:
        """From a job only."""
        if seconds < math.inf:
            heapq.heappush(self._timed, (now() + seconds, next(self._order), job))

    def run_next(self) -> None:
        self._next_job()()

    def _next_job(self) -> Job:
        while not self._timed or self._timed[0][0] > now():
            wait = max(self._timed[0][0] - now(), 0) if self._timed else None
            with contextlib.suppress(queue.Empty):
                return self._ready.get(timeout=wait)
        return heapq.heappop(self._timed)[2]
