"""An agent that plays by chance."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from ranvier.pipeline import Input, InputError, Node, Output, Step, on


class RandomAgent(Node):
    """Answers each step with draws from `space`: a list of actions, or one copy's action space."""

    space: list[int] | Space[Any]
    seed: int = 0
    steps = Input[Step]()
    actions = Output[Any]()

    def __post_init__(self) -> None:
        if self.space == []:
            raise InputError("RandomAgent.space must list at least one action")

    def is_external(self) -> bool:
        return False

    @on(steps)
    def act(self, step: Step) -> None:
        # Seeded by the step, so that a restart or a lost step changes no later action.
        rng = np.random.default_rng([self.seed, step.index])
        if isinstance(self.space, list):
            self.actions.send(rng.choice(self.space, len(step.first)))
        else:
            batched = batch_space(self.space, len(step.first))
            batched.seed(int(rng.integers(2**31)))
            self.actions.send(batched.sample())
