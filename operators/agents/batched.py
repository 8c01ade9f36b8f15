"""A team at play on many copies of a task at once. It chooses what its nodes would."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.payloads.agents import TaskBatch

from .model import MESSAGE, Flags, TeamPolicy, TeamWeights, who_hears


@dataclass(frozen=True)
class Channel:
    """When agents speak and what reaches them. The fields are those of a GatedAgent."""

    threshold: float = 0.5
    chance: float | None = None
    loss: float = 0.0
    delay: int = 0


class Moves(NamedTuple):
    """One step. Each array is [copy, agent]."""

    present: Flags
    spoke: Flags
    actions: NDArray[np.int64]


def play(weights: TeamWeights, tasks: TaskBatch, seed: int, channel: Channel) -> Iterator[Moves]:
    """One episode in each copy, with each agent taking its likeliest action."""
    if weights.team != tasks.team:
        raise InputError(f"the weights are for {weights.team}, and the task has {tasks.team}")
    tasks.reset(seed)
    policy, shape = TeamPolicy(weights, tasks.copies), tasks.first.shape
    rng = np.random.default_rng(seed)
    silence = np.zeros(shape, np.bool_), np.zeros((*shape, MESSAGE), np.float32)
    on_the_way = deque([silence] * channel.delay)
    while not tasks.is_over:
        present = tasks.present.copy()
        percept = policy.perceive(tasks.observations, present, tasks.first)
        if channel.chance is None:
            spoke = present & percept.wants_to_speak(channel.threshold)
        else:
            spoke = present & (rng.random(shape) < channel.chance)
        on_the_way.append((spoke, percept.messages))
        senders, messages = on_the_way.popleft()
        hears = who_hears(senders, present)
        if channel.loss:
            hears &= rng.random(hears.shape) >= channel.loss
        actions = policy.decide(percept, present, spoke, messages, hears).argmax(2)
        tasks.step(actions)
        yield Moves(present, spoke, actions)


def evaluate(
    weights: TeamWeights, worlds: TaskBatch, seed: int, channel: Channel | None = None
) -> dict[str, float]:
    """The mean scores over one episode in each of the task's copies `worlds`, and `sent_share`."""
    sent = chances = 0
    for moves in play(weights, worlds, seed, channel or Channel()):
        sent += int(moves.spoke.sum())
        chances += int(moves.present.sum())
    means = {name: float(values.mean()) for name, values in worlds.scores().items()}
    return means | {"sent_share": sent / max(chances, 1)}
