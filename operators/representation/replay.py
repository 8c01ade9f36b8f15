"""A bounded memory of frames, from which pairs of consecutive ones are drawn."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError

UNPAIRED, TRAINING, HELD_OUT = range(3)
_MOST_FRAMES = 200_000  # a draw takes time in proportion, which would tell with tiny frames


class PairMemory:
    """Holds the newest frames of one or more streams, in at most `megabytes`.

    Each frame has a role: with the one before it, it is UNPAIRED, for TRAINING, or HELD_OUT.
    """

    def __init__(self, megabytes: float) -> None:
        self._bytes = int(megabytes * 1e6)
        self._frames: NDArray[Any] = np.empty((0, 0, 0, 0))
        self._roles = np.empty((0, 0), np.int8)
        self._added = 0
        self.pairs = np.zeros(3, int)
        """How many are held for training, and held out, by role."""

    @property
    def capacity(self) -> int:
        """The most pairs that it can hold. Known once a frame has been added."""
        return self._roles[1:].size

    def add(self, frames: NDArray[Any], roles: NDArray[Any]) -> None:
        """Add one frame and one role for each stream."""
        if not self._added:
            self._allocate(frames)
        elif (frames.shape, frames.dtype) != (self._frames.shape[1:], self._frames.dtype):
            raise InputError(
                f"the frames changed from {self._frames.dtype} {self._frames.shape[1:]} to "
                f"{frames.dtype} {frames.shape}; a learner takes one size and type"
            )
        slot, oldest = (self._added + np.arange(2)) % len(self._frames)
        self._frames[slot] = frames
        self._roles[slot] = roles if self._added else UNPAIRED
        self.pairs += np.bincount(self._roles[slot], minlength=3)
        self.pairs -= np.bincount(self._roles[oldest], minlength=3)
        self._roles[oldest] = UNPAIRED  # its predecessor has just been overwritten
        self._added += 1

    def sample(
        self, count: int, role: int, rng: np.random.Generator
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Frames and their successors: `count` different pairs, so none is its own negative."""
        oldest = self._added % len(self._frames) * self._roles.shape[1]
        # Counted from the oldest, so that the draw does not depend on where the ring began.
        held = np.flatnonzero(np.roll(self._roles, -oldest) == role) + oldest
        chosen = rng.choice(held, count, replace=False) % self._roles.size
        slots, streams = np.divmod(chosen, self._roles.shape[1])
        return self._frames[slots - 1, streams], self._frames[slots, streams]

    def newest(self, size: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """The arguments of the latest calls of `add`, oldest first, in at most `size` bytes."""
        if not self._added:
            return self._frames, self._roles
        count = min(self._added, len(self._frames), int(size // self._frames[0].nbytes))
        slots = np.arange(self._added - count, self._added) % len(self._frames)
        return self._frames[slots], self._roles[slots]

    def _allocate(self, frames: NDArray[Any]) -> None:
        slots = min(self._bytes // frames.nbytes, max(_MOST_FRAMES // len(frames), 2))
        if slots < 2:
            raise InputError(
                f"{self._bytes / 1e6:g} MB of memory cannot hold a pair of steps of "
                f"{frames.nbytes / 1e6:g} MB; allow more"
            )
        self._frames = np.empty((slots, *frames.shape), frames.dtype)
        self._roles = np.zeros((slots, len(frames)), np.int8)
