"""Momentum whose update is made orthogonal (Muon; Jordan et al. 2024), for filters too."""

import torch
from torch import Tensor

_MOMENTUM = 0.9
_DECAY = 0.02
_QUINTIC = 3.4445, -4.7750, 2.0315


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon:
    """Torch's own takes only 2-D weights."""

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = weights
        self.momenta = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for weight, momentum in zip(self._weights, self.momenta, strict=True):
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.mul_(1 - rate * _DECAY).sub_(update.reshape(weight.shape), alpha=rate)
