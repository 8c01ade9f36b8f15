"""The files that appear in a folder, each once and in order."""

import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .names import is_tiff_name, natural_key, numbers_apart, successors
from .stack import warn

PATIENCE = 5.0
"""Seconds to wait for a file that is missing or unfinished although a later one is there."""
_LARGEST_GAP = 10
"""Numbers that leap further are times of day, and leave nothing to wait for."""


class _Sighting(NamedTuple):
    """A file that is waiting for its turn, with when and in which listing it was first seen."""

    path: Path
    at: float
    listing: int


class NewFiles:
    """Finds a series' next file by guessing its name, since listing a large folder is slow."""

    def __init__(self, newest: Path, belongs: Callable[[Path], bool]) -> None:
        self._newest = newest
        self._belongs = belongs
        self._known = {newest.name}
        self._guesses = successors(newest)[:1]
        self._sighted: deque[_Sighting] = deque()
        self._listings = 0
        self._listing_cost = 0.0
        self._next_listing = 0.0

    def take(self, is_last_look: bool = False) -> list[Path]:
        """The file whose turn it is, if any. A last look gives all that are left."""
        if is_last_look:
            self._list()
            return [self._admit(seen.path) for seen in list(self._sighted)]
        for guess in self._guesses:
            if guess.exists() and self._belongs(guess) and not self._has_sighted_before(guess):
                respite = min(500 * self._listing_cost, 1.0)
                self._next_listing = max(self._next_listing, time.monotonic() + respite)
                return [self._admit(guess)]
        if time.monotonic() >= self._next_listing:
            self._list()
        if self._sighted and self._is_due(self._sighted[0]):
            return [self._admit(self._sighted[0].path)]
        return []

    def _list(self) -> None:
        started, folder = time.monotonic(), self._newest.parent
        names = set(os.listdir(folder)) - self._known
        self._listing_cost = time.monotonic() - started
        self._next_listing = started + max(20 * self._listing_cost, 0.01)
        self._listings += 1
        self._known |= names
        found = []
        for path in (folder / name for name in names if is_tiff_name(name)):
            if not self._belongs(path):
                continue
            if natural_key(path) > natural_key(self._newest):
                found.append(_Sighting(path, started, self._listings))
            elif self._listings > 1:
                warn(f"{path} appeared after {self._newest.name}, too late to be read in its turn")
        if found:
            found += self._sighted
            self._sighted = deque(sorted(found, key=lambda seen: natural_key(seen.path)))

    def _has_sighted_before(self, path: Path) -> bool:
        return bool(self._sighted) and natural_key(self._sighted[0].path) < natural_key(path)

    def _is_due(self, seen: _Sighting) -> bool:
        """False while a file that sorts earlier may yet turn up."""
        if 1 < (step := numbers_apart(self._newest, seen.path) or 0) <= _LARGEST_GAP:
            if time.monotonic() - seen.at < PATIENCE:
                return False
            warn(f"{step - 1} file(s) before {seen.path} never appeared")
        # A listing can hold one new file and miss an earlier one, so a second must confirm it.
        return seen.listing < self._listings

    def _admit(self, path: Path) -> Path:
        possible = successors(self._newest)
        depth = possible.index(path) + 1 if path in possible else 1
        self._guesses = successors(path)[:depth]
        self._known.add(path.name)
        if self._sighted and self._sighted[0].path == path:
            self._sighted.popleft()
        self._newest = path
        return path
