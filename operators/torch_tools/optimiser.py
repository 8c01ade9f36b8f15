"""The step of gradient descent that every network here is trained by."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ranvier.pipeline import InputError

from ..weight_files import Arrays, nest, part
from .weights import to_arrays

_MOMENTUM = 0.9
_DECAY = 0.02
_QUINTIC = 3.4445, -4.7750, 2.0315


class Optimiser:
    """Adam for a network's weights, but Muon (Jordan et al. 2024) for those among `matrices`.

    Muon is momentum whose update is made orthogonal; Torch's own takes no filters. `clip` bounds
    the gradient's norm, in each member of a ModuleDict by itself. `adam` is passed to AdamW.
    """

    def __init__(
        self,
        network: nn.Module,
        matrices: Sequence[Tensor] = (),
        *,
        clip: float | None = None,
        **adam: Any,
    ) -> None:
        self._network, self._clip = network, clip
        self._momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}
        others = [weight for weight in network.parameters() if weight not in self._momenta]
        self._adam = torch.optim.AdamW(others, fused=True, **{"weight_decay": 0, **adam})

    def descend(self, loss: Tensor, rate: float, muon_rate: float = 0.0) -> None:
        """Raises InputError for a loss that is not finite, before it can spoil the weights."""
        if not loss.isfinite():
            raise InputError("the loss is no longer finite; check the data, or lower the rate")
        network = self._network
        network.zero_grad()
        torch.autograd.backward(loss)
        if self._clip is not None:
            for member in network.values() if isinstance(network, nn.ModuleDict) else [network]:
                nn.utils.clip_grad_norm_(member.parameters(), self._clip)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        self._step_muon(muon_rate)

    @torch.no_grad()
    def _step_muon(self, rate: float) -> None:
        for weight, momentum in self._momenta.items():
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.mul_(1 - rate * _DECAY).sub_(update.reshape(weight.shape), alpha=rate)

    def state(self) -> Arrays:
        """The moments, under `adam/` and `muon/`."""
        named = self._network.named_parameters()
        adam = nest(**{name: to_arrays(self._adam.state.get(weight, {})) for name, weight in named})
        muon = to_arrays({str(n): each for n, each in enumerate(self._momenta.values())})
        return nest(adam=adam, muon=muon)

    def restore(self, arrays: Arrays) -> None:
        for name, weight in self._network.named_parameters():
            if saved := part(arrays, f"adam/{name}"):
                # The fused step walks raw memory, so each moment must be laid out like its weight.
                moments = {
                    key: torch.empty_like(weight).copy_(torch.tensor(saved[key]))
                    for key in ("exp_avg", "exp_avg_sq")
                }
                step = torch.tensor(saved["step"], device=weight.device)
                self._adam.state[weight] = {"step": step, **moments}
        for number, momentum in enumerate(self._momenta.values()):
            momentum.copy_(torch.tensor(arrays[f"muon/{number}"]))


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
