"""The time that a training may take."""

import time
from collections.abc import Callable, Iterator
from statistics import fmean

from ranvier.pipeline.model.parameters import require_positive


class Budget:
    """So many `seconds` of a clock, counted from the first call of `read`.

    >>> budget = Budget(8, clock=iter([100, 102, 106]).__next__)
    >>> budget.read(), budget.read(), budget.read(), budget.spent
    (0.0, 0.25, 0.75, 6.0)
    """

    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        require_positive(seconds=seconds)
        self.seconds = seconds
        self.spent = 0.0
        """The seconds up to the last reading. Set it to carry on from an earlier training."""
        self._clock = clock
        self._last: float | None = None

    def read(self) -> float:
        """Bring `spent` up to date, and return its share of the budget, which may pass 1."""
        now = self._clock()
        if self._last is not None:
            self.spent += now - self._last
        self._last = now
        return self.spent / self.seconds

    def train(
        self, step: Callable[[float], float], report_every: float, is_stopped: Callable[[], bool]
    ) -> Iterator[float]:
        """Call `step` with the share that is spent, once at least, until all is or `is_stopped`.

        It yields the mean of the losses that `step` returned, each `report_every` seconds and last.
        """
        share, reports, losses, is_last = self.read(), 0.0, [], False
        while not is_last:
            losses.append(step(share))
            share = self.read()
            is_last = share >= 1 or is_stopped()
            if is_last or self.spent // report_every > reports:
                yield fmean(losses)
                reports, losses = self.spent // report_every, []
                is_last = is_last or is_stopped()
