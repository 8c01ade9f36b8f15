"""Linear classifiers from frozen features to each labelled byte, all fitted in one matrix."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..array_types import Floats
from ..torch_tools.devices import seeded
from .probe_kernels import adam_step, shift_to_peak, softmax_errors

Labels = NDArray[np.uint8]
_BATCH = 64
_RATE, _RATE_FLOOR, _RATE_FACTOR = 3e-4, 1e-5, 0.2
_PLATEAU, _PATIENCE, _EPOCHS = 5, 15, 100


def whitener(features: Floats) -> Callable[[Floats], Floats]:
    """The affine map that gives these features zero mean and unit covariance."""
    mean = features.mean(0)
    variances, axes = np.linalg.eigh(np.cov(features, rowvar=False))
    # Directions that hold only rounding error are not blown up.
    floor = max(variances[-1] * 1e-8, 1e-30)
    matrix = (axes / np.sqrt(np.maximum(variances, floor))).astype(np.float32)
    return lambda values: (values - mean) @ matrix


class LinearProbe:
    """The paper's probe: softmax regression by Adam, with a plateau rule and an early stop.

    Each variable keeps its own rate and stops by itself, as if fitted alone, and ends with the
    weights that validated best. Its classes are the values that occur in training.
    """

    def __init__(
        self, train: tuple[Floats, Labels], validation: tuple[Floats, Labels], seed: int = 0
    ) -> None:
        inputs, checks = _with_bias(train[0]), _with_bias(validation[0])
        with seeded(seed):
            self._heads = [_Head(column, inputs.shape[1]) for column in train[1].T]
            steps = 0
            for _ in range(_EPOCHS):
                if active := [head for head in self._heads if not head.has_stopped]:
                    steps = _train_epoch(active, inputs, steps)
                for head, truth in zip(self._heads, validation[1].T, strict=True):
                    if not head.has_stopped:
                        head.review(float(np.mean(head.predict(checks, head.state[0]) == truth)))

    def predict(self, features: Floats) -> Labels:
        inputs = _with_bias(features)
        return np.stack([head.predict(inputs, head.best) for head in self._heads], axis=1)


class _Head:
    """One variable's classifier and its schedule."""

    def __init__(self, labels: Labels, width: int) -> None:
        self.values, self.targets = np.unique(labels, return_inverse=True)
        self.state = torch.zeros(3, len(self.values), width)
        """The weights, and Adam's two moments."""
        self.best = self.state[0].uniform_(-1, 1).div_(math.sqrt(width - 1)).clone()
        self.rate = _RATE
        self._accuracy = -1.0
        self._stalled = 0

    @property
    def has_stopped(self) -> bool:
        return self._stalled >= _PATIENCE

    def predict(self, inputs: Tensor, weights: Tensor) -> Labels:
        guesses: Labels = self.values[(inputs @ weights.T).numpy().argmax(1)]
        return guesses

    def review(self, accuracy: float) -> None:
        self._stalled += 1
        if accuracy > self._accuracy:
            self._accuracy, self._stalled, self.best = accuracy, 0, self.state[0].clone()
        elif self._stalled % (_PLATEAU + 1) == 0:
            self.rate = max(self.rate * _RATE_FACTOR, _RATE_FLOOR)


def _with_bias(features: Floats) -> Tensor:
    return torch.from_numpy(np.pad(features, ((0, 0), (0, 1)), constant_values=1)).float()


def _train_epoch(heads: list[_Head], inputs: Tensor, steps: int) -> int:
    sizes = [len(head.values) for head in heads]
    starts = np.cumsum([0, *sizes])
    state = torch.cat([head.state for head in heads], dim=1)
    targets = np.stack([head.targets for head in heads], axis=1) + starts[:-1]
    rates = np.repeat([head.rate for head in heads], sizes).astype(np.float32)
    rows, (weights, means, squares) = inputs.numpy(), state.numpy()
    for batch in torch.randint(len(rows), (max(len(rows) // _BATCH, 1), _BATCH)).numpy():
        chosen = rows[batch]
        scores = weights @ chosen.T
        shift_to_peak(scores, starts)
        softmax_errors(np.exp(scores, out=scores), starts, targets[batch])
        steps += 1
        adam_step(weights, scores @ chosen, means, squares, rates, steps)
    for head, part in zip(heads, torch.split(state, sizes, dim=1), strict=True):
        head.state = part
    return steps
