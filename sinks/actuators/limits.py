"""How long an output has lately been on."""

from collections import deque


class DutyMeter:
    """Keeps the on-time within any `window` seconds under a share of it."""

    def __init__(self, window: float) -> None:
        self._window = window
        self._spans: deque[tuple[float, float]] = deque()
        self._total = 0.0

    def add(self, start: float, end: float) -> None:
        self._spans.append((start, end))
        self._total += end - start

    def allowance(self, now: float, share: float) -> float:
        """For how long the output may be on from now, after the spans that have been added."""
        while self._spans and self._spans[0][1] <= now - self._window:
            start, end = self._spans.popleft()
            self._total -= end - start
        if share >= 1:
            return float("inf")
        # The off-time that the window must keep is spent as its far edge slides over the gaps.
        edge = now - self._window
        used = self._total - max(edge - self._spans[0][0], 0) if self._spans else 0
        spare, allowed = share * self._window - used, 0.0
        for start, end in self._spans:
            gap = max(start - edge, 0)
            if gap > spare:
                break
            spare, allowed, edge = spare - gap, allowed + end - edge, end
        return max(allowed + spare, 0)
