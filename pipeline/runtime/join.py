"""Matching the messages of several inputs."""

from collections import deque
from typing import Any, NamedTuple

from ..base.stamp import Stamp
from .inbox import Inbox, same_stream

Cause = tuple[str, int] | None
"""The edge and serial of a message that a handler is given, or None for a silent input."""


class MatchedSet(NamedTuple):
    """One message from each input of a join, as its handler gets them."""

    stamp: Stamp
    values: list[Any]
    causes: list[Cause]


class Side:
    """One input of a join, with the messages that wait for partners."""

    def __init__(self, inbox: Inbox | None, optional: bool) -> None:
        self.inbox = inbox
        self.optional = optional
        self.waiting: deque[tuple[Stamp, Any, int]] = deque()

    def drop(self, position: int, reason: str = "unmatched") -> None:
        assert self.inbox is not None
        del self.waiting[position]
        self.inbox.counts.reasons[reason] += 1


class Join:
    """Matches the messages of several inputs, by stamp or by time.

    Messages leave their edges to wait here, so a sparse input cannot stall a dense one.
    """

    def __init__(self, sides: list[Side], within: float | None, capacity: int) -> None:
        self.sides = sides
        self._within = within
        self._capacity = capacity
        # An optional input follows: it never completes a set while a required one is missing.
        self._leaders = [side for side in sides if not side.optional][:1] or sides

    def next_match(self) -> MatchedSet | None:
        """Take messages in until a set is complete, and count that set as delivered."""
        while (match := self._find()) is None:
            offers = [(s, side) for side in self.sides if side.inbox and (s := side.inbox.peek())]
            if not offers:
                return None
            stamp, side = min(offers, key=lambda offer: offer[0].time)
            assert side.inbox is not None
            side.waiting.append((stamp, side.inbox.take(), side.inbox.last_taken))
            if len(side.waiting) > self._capacity:
                side.drop(0)
        return match

    def drop_all(self, reason: str) -> None:
        for side in self.sides:
            while side.waiting:
                side.drop(0, reason)

    def _find(self) -> MatchedSet | None:
        if not all(side.waiting or side.optional for side in self.sides):
            return None
        candidates = [stamp for side in self._leaders for stamp, _, _ in side.waiting]
        if len(self._leaders) > 1:
            candidates.sort(key=lambda stamp: stamp.time)
        best: tuple[float, Stamp, list[int | None]] | None = None
        for stamp in candidates:
            found = [self._partner(side, stamp) for side in self.sides]
            pairs = list(zip(self.sides, found, strict=True))
            if all(at is not None or self._excused(side, stamp) for side, at in pairs):
                times = [side.waiting[at][0].time for side, at in pairs if at is not None]
                spread = max(times) - min(times)
                if self._within is None or len(times) < len(self.sides):
                    return self._deliver(stamp, found)
                if spread <= self._within and (best is None or spread < best[0]):
                    best = spread, stamp, found
        return self._deliver(*best[1:]) if best else None

    def _partner(self, side: Side, stamp: Stamp) -> int | None:
        if self._within is None:
            for at, (other, _, _) in enumerate(side.waiting):
                if other.seq == stamp.seq and same_stream(other, stamp):
                    return at
            return None
        gaps = ((abs(other[0].time - stamp.time), at) for at, other in enumerate(side.waiting))
        gap, at = min(gaps, default=(0.0, -1))
        return at if at >= 0 and gap <= self._within else None

    def _excused(self, side: Side, stamp: Stamp) -> bool:
        """Whether an optional input is known to have nothing for this stamp."""
        if not side.optional or side.inbox is None:
            return side.optional
        if self._within is None:
            return side.inbox.silent_through(stamp)
        passed = bool(side.waiting) and side.waiting[-1][0].time > stamp.time + self._within
        return passed or side.inbox.exhausted

    def _deliver(self, stamp: Stamp, found: list[int | None]) -> MatchedSet:
        stamps = []
        values: list[Any] = []
        causes: list[Cause] = []
        for side, at in zip(self.sides, found, strict=True):
            if at is None or side.inbox is None:
                values.append(None)
                causes.append(None)
                continue
            own, value, serial = side.waiting[at]
            stamps.append(own)
            values.append(value)
            causes.append((side.inbox.edge.name, serial))
            del side.waiting[at]
            side.inbox.counts.delivered += 1
            # Order holds on an edge, so what came before the match has missed its partners.
            for earlier in reversed(range(at)):
                if self._within is not None or same_stream(side.waiting[earlier][0], stamp):
                    side.drop(earlier)
        return MatchedSet(stamps[0], values, causes)
