"""A bounded memory of frames, from which pairs of consecutive ones are drawn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError

_MOST_FRAMES = 200_000  # a draw takes time in proportion, which would tell with tiny frames


class PairMemory:
    """Holds the newest frames of one or more streams, in at most `megabytes`."""

    def __init__(self, megabytes: float) -> None:
        self._bytes = int(megabytes * 1e6)
        self._frames: NDArray[Any] = np.empty((0, 0, 0, 0))
        self._follows = np.empty((0, 0), bool)
        self._added = 0
        self.pairs = 0
        """How many pairs are held."""

    @property
    def capacity(self) -> int:
        """The most pairs that it can hold. Known once a frame has been added."""
        return self._follows[1:].size

    def add(self, frames: NDArray[Any], follows: NDArray[np.bool_]) -> None:
        """Add one frame a stream. `follows` says which come straight after the last one added."""
        if not self._added:
            self._allocate(frames)
        elif (frames.shape, frames.dtype) != (self._frames.shape[1:], self._frames.dtype):
            raise InputError(
                f"the frames changed from {self._frames.dtype} {self._frames.shape[1:]} to "
                f"{frames.dtype} {frames.shape}; a learner takes one size and type"
            )
        slot, oldest = (self._added + np.arange(2)) % len(self._frames)
        self._frames[slot] = frames
        self._follows[slot] = follows & (self._added > 0)
        self.pairs += int(self._follows[slot].sum()) - int(self._follows[oldest].sum())
        self._follows[oldest] = False  # its predecessor has just been overwritten
        self._added += 1

    def sample(self, count: int, rng: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any]]:
        """Frames and their successors: `count` different pairs, so none is its own negative."""
        oldest = self._added % len(self._frames) * self._follows.shape[1]
        # Counted from the oldest, so that the draw does not depend on where the ring began.
        held = np.flatnonzero(np.roll(self._follows, -oldest)) + oldest
        chosen = rng.choice(held, count, replace=False) % self._follows.size
        slots, streams = np.divmod(chosen, self._follows.shape[1])
        return self._frames[slots - 1, streams], self._frames[slots, streams]

    def newest(self, size: float) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The arguments of the latest calls of `add`, oldest first, in at most `size` bytes."""
        if not self._added:
            return self._frames, self._follows
        count = min(self._added, len(self._frames), int(size // self._frames[0].nbytes))
        slots = np.arange(self._added - count, self._added) % len(self._frames)
        return self._frames[slots], self._follows[slots]

    def _allocate(self, frames: NDArray[Any]) -> None:
        slots = min(self._bytes // frames.nbytes, max(_MOST_FRAMES // len(frames), 2))
        if slots < 2:
            raise InputError(
                f"{self._bytes / 1e6:g} MB of memory cannot hold a pair of steps of "
                f"{frames.nbytes / 1e6:g} MB; allow more"
            )
        self._frames = np.empty((slots, *frames.shape), frames.dtype)
        self._follows = np.zeros((slots, len(frames)), bool)
