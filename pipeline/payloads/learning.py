"""The accounts that games and their learners give of themselves, for commands and viewers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tally:
    """The account of one step, small enough to tap."""

    steps: int
    """Actions due so far, for each copy."""
    late: int
    """How many of them had not come in time."""
    finished: dict[int, float]
    """The score of each copy whose game ended on this step."""
    scores: list[float]
    """Each copy's score in the game that it is playing."""


@dataclass(frozen=True)
class Progress:
    """How an EncoderLearner is getting on."""

    updates: int
    frames: int
    losses: dict[str, float]
    """Means over the updates since the last report."""
    information: dict[str, float]
    """Each contrastive term's lower bound on mutual information, in nats, on held-out pairs."""


@dataclass(frozen=True)
class PolicyProgress:
    """How a PolicyLearner is getting on."""

    updates: int
    entropy: float
    """In nats. It starts at the log of the number of actions."""


@dataclass(frozen=True, eq=False)
class GameState:
    """A game's labelled variables, as an OnlineProbe read them from one step's features."""

    index: int
    """That of the step."""
    values: dict[str, NDArray[np.uint8]]
    """Each variable as decoded, for each copy."""
    accuracy: dict[str, float]
    """The share of recent frames that were decoded exactly, each before it was learned from."""


@dataclass(frozen=True)
class TeamProgress:
    """One update of a team. Its episodes were played with exploration, which lowers the scores."""

    updates: int
    steps: int
    """Of the task, over all copies and updates. Steps with nobody present do not count."""
    spent: float
    """The share of the budget."""
    sent_share: float
    scores: dict[str, float]
