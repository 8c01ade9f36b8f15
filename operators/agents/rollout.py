"""Episodes played with exploration, for training."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.payloads.agents import TaskBatch

from .model import TeamPolicy, TeamWeights, who_hears


class TeamRollout(NamedTuple):
    """One episode of each copy. Each array is [step, copy, agent, ...]."""

    observations: NDArray[Any]
    present: NDArray[Any]
    first: NDArray[Any]
    truncated: NDArray[Any]
    """Where an agent is absent because it has just been cut short. Its state is the final one."""
    states: NDArray[Any]
    urges: NDArray[Any]
    chose: NDArray[Any]
    """Where the gate was the agent's own choice."""
    spoke: NDArray[Any]
    hears: NDArray[Any]
    logits: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[Any]


def explore(
    weights: TeamWeights, tasks: TaskBatch, held_open: NDArray[np.bool_], rng: np.random.Generator
) -> TeamRollout:
    """Play the episodes that `tasks` has begun, sampling gates and actions.

    In the copies that are `held_open` everyone speaks.
    """
    policy = TeamPolicy(weights, tasks.copies)
    rows = []
    is_over = tasks.is_over
    while not is_over:
        observations, present = tasks.observations.copy(), tasks.present.copy()
        first, truncated = tasks.first.copy(), tasks.truncated.copy()
        seen = observations, present, first, truncated
        percept = policy.perceive(observations, present | truncated, first)
        chose = present & ~held_open[:, None]
        spoke = present & (~chose | (percept.urges > rng.logistic(size=present.shape)))
        hears = who_hears(spoke, present)
        logits = policy.decide(percept, present, spoke, percept.messages, hears)
        waits = rng.standard_exponential(logits.shape, np.float32) + np.float32(1e-30)
        actions = (logits - np.log(waits)).argmax(2)
        is_over = tasks.is_over  # so far only for a last row, of those who were cut short
        if not is_over:
            tasks.step(actions)
            is_over = tasks.is_over and not tasks.truncated.any()
        gate = percept.urges, chose, spoke, hears
        rows.append((*seen, percept.states, *gate, logits, actions, tasks.rewards * present))
    rollout = TeamRollout._make(map(np.stack, zip(*rows, strict=True)))
    if not (np.isfinite(rollout.rewards).all() and np.isfinite(rollout.observations).all()):
        raise InputError("the task gave an observation or a reward that is NaN or infinite")
    return rollout


def advantages(
    rollout: TeamRollout, rewards: NDArray[Any], values: NDArray[Any], discount: float, reach: float
) -> NDArray[Any]:
    """Generalised advantage estimates (Schulman et al. 2016), each cut where its agent leaves.

    One that is only cut short is credited with the value of its final state.
    """
    follows = (rollout.present & ~rollout.first) | rollout.truncated
    goes_on = discount * follows[1:].astype(np.float32)
    gains: NDArray[Any] = rewards - values
    gains[:-1] += goes_on * values[1:]
    gains *= rollout.present
    for step in reversed(range(len(goes_on))):
        gains[step] += reach * goes_on[step] * gains[step + 1]
    gains *= rollout.present
    return gains
