"""The probe benchmark: which labelled frames count, and the F1 by variable, category and game."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError

from ..array_types import Floats
from .probe import Labels, LinearProbe, whitener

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


@dataclass(frozen=True)
class Scores:
    """The F1 with which one set of features tells a game's labelled state."""

    variables: dict[str, float]
    categories: dict[str, float]
    """The mean over each category's variables."""
    game: float
    """The mean over the categories."""


def weighted_f1(truth: Labels, guess: Labels) -> float:
    """Each value's F1, weighted by how often it is the true one."""
    support, guessed = (np.bincount(values, minlength=256) for values in (truth, guess))
    right = np.bincount(truth[truth == guess], minlength=256)
    return float((support * 2 * right / np.maximum(support + guessed, 1)).sum() / len(truth))


class ProbeTask:
    """Labels and a split, against which any features of the same frames can be scored."""

    def __init__(
        self, labels: Mapping[str, Labels], categories: Mapping[str, Sequence[str]], split: Split
    ) -> None:
        if not any(categories[name] for name in labels):
            raise InputError("no labelled variable varies enough to probe; give it more frames")
        self.split = split
        self._categories = {name: categories[name] for name in labels}
        self._labels = np.stack(list(labels.values()), axis=1)

    def majority(self) -> Scores:
        """Always answering the commonest training value."""
        commonest = [np.bincount(column).argmax() for column in self._labels[self.split.train].T]
        return self._score(np.tile(np.array(commonest, np.uint8), (len(self.split.test), 1)))

    def probe(self, features: Floats, *, whiten: bool, seed: int = 0) -> Scores:
        """The paper's probe, on the features as they are or whitened by the training frames."""
        train, validation, test = self.split.train, self.split.validation, self.split.test
        inputs = whitener(features[train])(features) if whiten else features
        fitted = LinearProbe(
            (inputs[train], self._labels[train]),
            (inputs[validation], self._labels[validation]),
            seed,
        )
        return self._score(fitted.predict(inputs[test]))

    def _score(self, guesses: Labels) -> Scores:
        columns = zip(self._categories, self._labels[self.split.test].T, guesses.T, strict=True)
        variables = {name: weighted_f1(truth, guess) for name, truth, guess in columns}
        members: dict[str, list[float]] = {}
        for name, score in variables.items():
            for category in self._categories[name]:
                members.setdefault(category, []).append(score)
        categories = {category: fmean(scores) for category, scores in members.items()}
        return Scores(variables, categories, fmean(categories.values()))
