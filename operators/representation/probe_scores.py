"""The probe benchmark's scores: F1 by variable, by category and for the game."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from ranvier.pipeline import InputError

from ..numba_tools.kernels import Floats
from .probe import Labels, LinearProbe, whitener
from .probe_data import Split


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
