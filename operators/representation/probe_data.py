"""Labelled frames for the probe benchmark, and the protocol's rules for which of them count."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError

SHORTEST_EPISODE = 65
LEAST_ENTROPY = 0.6
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Split:
    """Row numbers of the three parts. No episode is in two of them."""

    train: Rows
    validation: Rows
    test: Rows
    duplicates: int
    """Test frames left out because the same image is in another part."""


def fingerprints(images: Iterable[NDArray[Any]]) -> NDArray[np.uint64]:
    digests = (hashlib.sha1(image.tobytes(), usedforsecurity=False).digest() for image in images)
    return np.array([int.from_bytes(digest[:8]) for digest in digests], np.uint64)


def split_by_episode(episodes: NDArray[np.int64], images: NDArray[np.uint64], seed: int) -> Split:
    """70% of the episodes to train on, 10% to validate and 20% to test.

    `episodes` numbers each frame's episode, and `images` holds its fingerprint.
    """
    numbers, lengths = np.unique(episodes, return_counts=True)
    kept = np.random.default_rng(seed).permutation(numbers[lengths >= SHORTEST_EPISODE])
    if len(kept) < 3:
        raise InputError(
            f"the probe needs 3 episodes of at least {SHORTEST_EPISODE} frames and has "
            f"{len(kept)}; give it more frames"
        )
    tested, validated = max(round(0.2 * len(kept)), 1), max(round(0.1 * len(kept)), 1)
    parts = np.split(kept, [tested, tested + validated])
    test, validation, train = (np.flatnonzero(np.isin(episodes, part)) for part in parts)
    unseen = test[~np.isin(images[test], images[np.concatenate([train, validation])])]
    numbers, lengths = np.unique(episodes[unseen], return_counts=True)
    final = unseen[np.isin(episodes[unseen], numbers[lengths > 1])]
    if not len(final):
        raise InputError("every test frame repeats a training frame; give the probe more frames")
    return Split(train, validation, final, len(test) - len(unseen))


def varied(labels: Mapping[str, NDArray[np.uint8]]) -> list[str]:
    """The variables whose values have an entropy of at least 0.6 nats."""
    return [name for name, values in labels.items() if _entropy(values) >= LEAST_ENTROPY]


def _entropy(values: NDArray[np.uint8]) -> float:
    shares = np.unique(values, return_counts=True)[1] / len(values)
    return float(-(shares * np.log(shares)).sum())
