"""Proximal policy optimisation (Schulman et al. 2017) over feature vectors."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ranvier.pipeline import InputError

from ..devices import Device
from ..torch_tools.devices import find_device, seeded
from ..torch_tools.optimiser import Optimiser
from ..torch_tools.weights import read_module, write_module
from ..weight_files import State, nest, part

LEARNING_RATE = 1e-3
_HIDDEN = 256
_DISCOUNT, _TRACE, _CLIP = 0.97, 0.8, 0.2
_EPOCHS, _MINIBATCH = 4, 256
_ENTROPY_WEIGHT, _VALUE_WEIGHT, _LONGEST_GRADIENT = 0.01, 0.5, 0.5


class Rollout(NamedTuple):
    """Recent play, as arrays of steps by copies. Row t + 1 says what came of row t's action."""

    inputs: NDArray[np.float32]
    actions: NDArray[np.int64]
    log_chances: NDArray[np.float32]
    """Of each action, under the weights that chose it."""
    rewards: NDArray[np.float32]
    terminated: NDArray[np.bool_]
    follows: NDArray[np.bool_]
    """Whether the row came of the action in the row before: not lost, late or a new episode."""


class PolicyNetwork(nn.Module):
    """Scores each action, and values the state, from standardised inputs."""

    mean: Tensor
    variance: Tensor
    observed: Tensor

    def __init__(self, inputs: int, choices: int, seed: int = 0) -> None:
        super().__init__()
        self.inputs, self.choices = inputs, choices
        with seeded(seed):
            self.body = nn.Sequential(
                *(nn.Linear(inputs, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
                *(nn.Linear(_HIDDEN, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.ReLU()),
            )
            self.head = nn.Linear(_HIDDEN, choices + 1)
        for weight in self.head.parameters():
            nn.init.zeros_(weight)  # so that play starts uniformly at random
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("variance", torch.ones(inputs))
        self.register_buffer("observed", torch.zeros(()))

    @torch.no_grad()
    def observe(self, inputs: Tensor) -> None:
        self.observed += len(inputs)
        share = len(inputs) / self.observed
        before = inputs - self.mean
        self.mean += share * before.mean(0)
        self.variance += share * ((before * (inputs - self.mean)).mean(0) - self.variance)

    def normalise(self, inputs: Tensor) -> Tensor:
        return ((inputs - self.mean) * (self.variance.clamp(min=0) + 1e-8).rsqrt()).clamp(-5, 5)

    def forward(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """The log of each action's chance, and the value."""
        scores = self.head(self.body(normalised))
        return torch.log_softmax(scores[..., :-1], -1), scores[..., -1]

    @torch.inference_mode()
    def choose(
        self, inputs: NDArray[np.float32], rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Draw an action for each row, and give the log of its chance."""
        if inputs.shape[1] != self.inputs:
            raise InputError("these observations differ in size from those the policy learned on")
        normalised = self.normalise(torch.tensor(inputs, device=self.mean.device))
        log_chances = self(normalised)[0].cpu().numpy()
        actions = (log_chances + rng.gumbel(size=log_chances.shape)).argmax(1)
        return actions, log_chances[np.arange(len(actions)), actions]


def advantages(rollout: Rollout, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Generalised advantage estimates for all rows but the last. Rewards are clipped to ±1."""
    goes_on = _DISCOUNT * ~rollout.terminated[1:]
    surprise = np.clip(rollout.rewards[1:], -1, 1) + goes_on * values[1:] - values[:-1]
    result = np.zeros_like(values)
    for row in reversed(range(len(surprise))):
        gain = surprise[row] + _TRACE * goes_on[row] * result[row + 1]
        result[row] = np.where(rollout.follows[row + 1], gain, 0)
    return result[:-1]


class PPO:
    """A policy network and its optimiser."""

    def __init__(self, inputs: int, choices: int, *, device: Device = "cpu", seed: int = 0) -> None:
        self.updates = 0
        self._seed = seed
        self._device = find_device(device)
        self.network = PolicyNetwork(inputs, choices, seed).to(self._device)
        self._optimiser = Optimiser(self.network, clip=_LONGEST_GRADIENT, eps=1e-5)

    def update(self, rollout: Rollout, learning_rate: float = LEARNING_RATE) -> float | None:
        """Learn from a rollout. Returns the policy's entropy, or None if no row could be used."""
        usable = rollout.follows[1:]
        if usable.sum() < 2:
            return None
        network = self.network
        inputs = self._tensor(rollout.inputs)
        network.observe(inputs.flatten(0, 1))
        inputs = network.normalise(inputs)
        with torch.no_grad():
            log_chances, estimates = network(inputs)
        values = estimates.cpu().numpy()
        gains = advantages(rollout, values)[usable]
        columns: list[NDArray[Any]] = [
            rollout.actions[:-1][usable],
            rollout.log_chances[:-1][usable],
            (gains - gains.mean()) / (gains.std() + 1e-8),
            gains + values[:-1][usable],
        ]
        table = [inputs[:-1][self._tensor(usable)], *map(self._tensor, columns)]
        rng = np.random.default_rng([self._seed, self.updates])
        for _ in range(_EPOCHS):
            order = self._tensor(rng.permutation(len(gains)))
            for rows in order.tensor_split(max(round(len(gains) / _MINIBATCH), 1)):
                loss = self._loss(*(column[rows] for column in table))
                self._optimiser.descend(loss, learning_rate)
        self.updates += 1
        return float(_entropy(log_chances))

    def state(self) -> State:
        network = self.network
        sizes = {"inputs": network.inputs, "choices": network.choices}
        arrays = nest(network=read_module(network)) | self._optimiser.state()
        return {**sizes, "updates": self.updates, "seed": self._seed}, arrays

    @classmethod
    def resume(cls, state: State, device: Device = "cpu") -> Self:
        settings, arrays = state
        ppo = cls(settings["inputs"], settings["choices"], device=device, seed=settings["seed"])
        ppo.updates = settings["updates"]
        write_module(ppo.network, part(arrays, "network"))
        ppo._optimiser.restore(arrays)
        return ppo

    def _loss(
        self, inputs: Tensor, actions: Tensor, before: Tensor, gains: Tensor, returns: Tensor
    ) -> Tensor:
        log_chances, values = self.network(inputs)
        ratio = (log_chances.gather(1, actions[:, None])[:, 0] - before).exp()
        gain = torch.minimum(ratio * gains, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gains).mean()
        error = nn.functional.mse_loss(values, returns)
        return _VALUE_WEIGHT * error - gain - _ENTROPY_WEIGHT * _entropy(log_chances)

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self._device)


def _entropy(log_chances: Tensor) -> Tensor:
    return -(log_chances.exp() * log_chances).sum(-1).mean()
