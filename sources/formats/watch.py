"""What a reader knows of the writer that it follows."""

import math
from pathlib import Path

from ranvier.pipeline import InputError
from ranvier.pipeline.base.stamp import now

SETTLING = 1.0
"""Seconds after which a page that has not changed is taken to be all that there will be."""


class Watch:
    """Keeps the time at which each page was last absent, and decides when the movie has ended.

    That is after `idle` seconds of looking in vain or, once stopped, when all has been read.
    """

    def __init__(self, idle: float | None = None, resumed_from: float | None = None) -> None:
        if idle is not None and not idle > 0:
            raise InputError(f"idle must be a positive number of seconds, not {idle!r}")
        self.idle = math.inf if idle is None else idle
        self.resumed_from = resumed_from
        """After a restart, the `time.time()` at which following first began."""
        self.looked_at = -math.inf
        """When the last look began that found no whole page."""
        self.absent_at = -math.inf
        """When nothing of the newest page was on disk yet."""
        self.awaited = 0
        """How many images lay on disk while they were too few to tell the layout."""
        self.began_after = -math.inf
        """When none of those was there yet."""
        self.copied: Path | None = None
        """The last file that was seen to be written from a finished movie."""
        self.stopped_at: float | None = None
        self._begun_after: float | None = None
        self._since: float | None = None

    def progress(self) -> None:
        """A page has come."""
        self.absent_at = self.looked_at if self._begun_after is None else self._begun_after
        self._since = self._begun_after = None

    def saw_part(self) -> None:
        """Part of the next page is on disk, so its age counts from before this look."""
        if self._begun_after is None:
            self._begun_after = self.looked_at

    def waited(self) -> float:
        """Seconds since the first look after the last progress. A slow reader adds nothing."""
        if self._since is None:
            self._since = now()
        return now() - self._since

    def has_expired(self) -> bool:
        if self.waited() >= self.idle:
            return True
        if self.stopped_at is None:
            return False
        return self._begun_after is None or now() - self.stopped_at > 1.5 * SETTLING

    def awaits_more(self, images: int) -> bool:
        """Whether to go on waiting when these images are too few to tell the movie's layout."""
        if not self.awaited:
            self.began_after = self.looked_at
        if images != self.awaited:
            self.awaited, self._since = images, None
        return not images or not self.has_expired()
