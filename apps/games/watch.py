"""Ending a run's training on time."""

import contextlib
import time
from collections.abc import Callable

from ranvier.pipeline import GraphError, Run

_LOWEST_SHARE = 0.02


class Budget:
    """Stops a run after `seconds` of a clock, and lowers its learner's rate in the second half."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = seconds
        self.spent = 0.0
        self._clock = clock
        self._began: float | None = None

    def enforce(self, run: Run, learning_rate: float, has_begun: bool) -> None:
        """Call it often. The run goes on, however short the budget, until learning `has_begun`."""
        if self._began is None:
            self._began = self._clock()
        if self.spent < self.seconds or not has_begun:
            self.spent = self._clock() - self._began
        left = 1 - self.spent / self.seconds
        if left <= 0 and has_begun:
            run.stop()
        elif 0 < left < 0.5:
            with contextlib.suppress(GraphError):  # it has failed, and wait() will say why
                run.set("learner", learning_rate=learning_rate * max(2 * left, _LOWEST_SHARE))
