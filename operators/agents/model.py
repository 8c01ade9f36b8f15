"""The gated agent's forward pass, for one agent or for many copies of a team. No Torch."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline.payloads.agents import Team

from .. import weight_files
from ..array_types import Floats
from . import model_kernels as kernels

Flags = NDArray[np.bool_]
KIND = "team of gated agents"
STATE, MEMORY, KEY, VALUE = 64, 32, 16, 16
MESSAGE = KEY + VALUE


def layer_shapes(team: Team) -> dict[str, tuple[int, ...]]:
    """Weights are [inputs, outputs]. The agents share all but their rows of `see_biases`."""
    says, outputs = 1 + KEY + MESSAGE, 2 * MEMORY + max(team.choices)
    return {
        "see": (max(team.sizes) + MEMORY, STATE),
        "see_biases": (len(team.names), STATE),
        "say": (STATE, says),
        "say_bias": (says,),
        "mix": (STATE + VALUE + 1, STATE),
        "mix_bias": (STATE,),
        "act": (STATE, outputs),
        "act_bias": (outputs,),
    }


@dataclass(frozen=True, eq=False)
class TeamWeights:
    """What a learner publishes, and all that an agent needs."""

    team: Team
    layers: dict[str, Floats]

    def save(self, path: str | Path) -> None:
        weight_files.save(path, KIND, (vars(self.team), self.layers))

    @classmethod
    def load(cls, path: str | Path) -> "TeamWeights":
        """Raises InputError, naming the file, for anything but saved weights."""
        with weight_files.opened(path, KIND) as (settings, arrays):
            team = Team(**{name: tuple(values) for name, values in settings.items()})
            if {name: array.shape for name, array in arrays.items()} != layer_shapes(team):
                raise ValueError("its layers have the wrong shapes")
            return cls(team, {n: np.ascontiguousarray(a, np.float32) for n, a in arrays.items()})


class Percept(NamedTuple):
    """What agents make of their own observations and memories, before they hear anything."""

    states: Floats
    urges: Floats
    """The logit of the chance that speaking is worth its cost."""
    queries: Floats
    messages: Floats

    def wants_to_speak(self, threshold: float) -> Flags:
        """At a threshold of 0 everyone does, and at 1 nobody."""
        if not 0 < threshold < 1:
            return np.full(self.urges.shape, threshold <= 0)
        return self.urges > math.log(threshold / (1 - threshold))


class TeamPolicy:
    """The network and memories of `copies` of a team or, with `only`, of that one agent of it.

    A step is `perceive`, an exchange of messages, then `decide`. Arrays are [copy, agent, ...].
    """

    def __init__(self, weights: TeamWeights, copies: int = 1, only: int | None = None) -> None:
        self.weights = weights
        self._agents = slice(None) if only is None else slice(only, only + 1)
        choices = np.array(weights.team.choices)[self._agents, None]
        self._barred = np.where(np.arange(max(weights.team.choices)) < choices, 0, -np.inf)
        self._barred = self._barred.astype(np.float32)
        self.memories = np.zeros((copies, len(choices), MEMORY), np.float32)

    def perceive(self, observations: Floats, present: Flags, first: Flags) -> Percept:
        layers = self.weights.layers
        self.memories[first] = 0
        states = np.zeros((*present.shape, STATE), np.float32)
        sayings = np.zeros((*present.shape, 1 + KEY + MESSAGE), np.float32)
        see = layers["see"], layers["see_biases"][self._agents]
        inputs = _rows(observations), _rows(self.memories), present.ravel()
        outputs = _rows(states), _rows(sayings)
        kernels.perceive(*inputs, *see, layers["say"], layers["say_bias"], *outputs)
        queries, messages = sayings[..., 1 : 1 + KEY].copy(), sayings[..., 1 + KEY :].copy()
        return Percept(states, sayings[..., 0], queries, messages)

    def decide(
        self, percept: Percept, present: Flags, spoke: Flags, messages: Floats, hears: Flags
    ) -> Floats:
        """The action logits. `hears[copy, listener, sender]` says which `messages` arrived."""
        layers = self.weights.layers
        heard = np.zeros((present.size, VALUE), np.float32)
        kernels.attend(_rows(percept.queries), messages, hears.ravel(), heard)
        logits = np.zeros((*present.shape, self._barred.shape[1]), np.float32)
        inputs = _rows(percept.states), heard, spoke.ravel(), present.ravel()
        mix, act = (layers["mix"], layers["mix_bias"]), (layers["act"], layers["act_bias"])
        kernels.decide(*inputs, *mix, *act, _rows(self.memories), _rows(logits))
        logits += self._barred
        return logits


def who_hears(spoke: Flags, present: Flags) -> Flags:
    """[..., listener, sender] on a perfect channel. Nobody hears their own message."""
    others = ~np.eye(spoke.shape[-1], dtype=np.bool_)
    return spoke[..., None, :] & present[..., :, None] & others


def _rows(array: Floats) -> Floats:
    return array.reshape(-1, array.shape[-1])
