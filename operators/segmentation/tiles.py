"""Cutting a long side into overlapping windows."""

from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """One tile's extent along one side of a frame."""

    window: slice
    """What the network sees."""
    core: slice
    """The part of the frame that is taken from this window."""
    core_in_window: slice


def spans(length: int, tile: int, margin: int) -> Iterator[Span]:
    """The cores cover the length once, and each is `margin` away from its window's cut ends."""
    done = 0
    while done < length:
        start = max(done - margin, 0)
        stop = min(start + tile, length)
        until = stop if stop == length else stop - margin
        yield Span(slice(start, stop), slice(done, until), slice(done - start, until - start))
        done = until
