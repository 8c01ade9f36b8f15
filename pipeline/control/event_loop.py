"""The queue of jobs that the supervisor's thread works off."""

import math
import queue
import sched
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
        self._timed = sched.scheduler(now)

    def soon(self, job: Job) -> None:
        """Safe from any thread."""
        self._ready.put(job)

    def when(self, future: Future[T], job: Callable[[Future[T]], object]) -> None:
        """Safe from any thread."""
        future.add_done_callback(lambda _: self.soon(lambda: job(future)))

    def after(self, seconds: float, job: Job) -> None:
        """From a job only."""
        if seconds < math.inf:
            self._timed.enter(seconds, 0, self.soon, (job,))

    def run_next(self) -> None:
        """May return without having run one."""
        try:
            job = self._ready.get(timeout=self._timed.run(blocking=False))
        except queue.Empty:
            return
        job()
