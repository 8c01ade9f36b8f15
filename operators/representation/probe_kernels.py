"""The inner loop of the probe. Scores are classes by samples, and `starts` parts the variables."""

import numba
import numpy as np

from ..array_types import Floats, Ints

_compiled = numba.njit(cache=True, fastmath=True, error_model="numpy")
# Smaller numbers change nothing, and their squares are subnormal, which is slow on many CPUs.
_NEGLIGIBLE_SCORE, _NEGLIGIBLE = np.float32(-30), np.float32(1e-15)


@_compiled  # type: ignore[untyped-decorator]
def shift_to_peak(scores: Floats, starts: Ints) -> None:
    """Subtract each variable's highest score for each sample, so that exp() cannot overflow."""
    for variable in range(len(starts) - 1):
        block = scores[starts[variable] : starts[variable + 1]]
        peak = block[0].copy()
        for row in range(len(block)):
            for sample in range(len(peak)):
                peak[sample] = max(peak[sample], block[row, sample])
        for row in range(len(block)):
            for sample in range(len(peak)):
                block[row, sample] = max(block[row, sample] - peak[sample], _NEGLIGIBLE_SCORE)


@_compiled  # type: ignore[untyped-decorator]
def softmax_errors(odds: Floats, starts: Ints, targets: Ints) -> None:
    """Turn exponentiated scores into the gradient of the mean cross-entropy by the scores."""
    samples = odds.shape[1]
    for variable in range(len(starts) - 1):
        block = odds[starts[variable] : starts[variable + 1]]
        total = np.zeros(samples, np.float32)
        for row in range(len(block)):
            for sample in range(samples):
                total[sample] += block[row, sample]
        share = np.float32(1 / samples) / total
        for row in range(len(block)):
            for sample in range(samples):
                block[row, sample] *= share[sample]
        for sample in range(samples):
            odds[targets[sample, variable], sample] -= np.float32(1 / samples)


@_compiled  # type: ignore[untyped-decorator]
def adam_step(
    weights: Floats, gradient: Floats, means: Floats, squares: Floats, rates: Floats, step: int
) -> None:
    """Adam with epsilon 1e-5 and a rate for each row. `step` counts from 1."""
    mean_debias, square_debias = np.float32(1 / (1 - 0.9**step)), np.float32(1 / (1 - 0.999**step))
    for row in range(len(weights)):
        rate = rates[row] * mean_debias
        for column in range(weights.shape[1]):
            slope = gradient[row, column] + _NEGLIGIBLE
            mean = np.float32(0.9) * means[row, column] + np.float32(0.1) * slope
            square = np.float32(0.999) * squares[row, column] + np.float32(0.001) * slope * slope
            means[row, column], squares[row, column] = mean, square
            spread = np.sqrt(square * square_debias) + np.float32(1e-5)
            weights[row, column] -= rate * mean / spread
