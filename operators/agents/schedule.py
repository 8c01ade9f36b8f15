"""How training changes as its budget is spent: first learn to listen, then learn to keep quiet."""

from typing import NamedTuple

import numpy as np

from .recipe import Recipe


class Phase(NamedTuple):
    """The settings of training at one point in its budget."""

    difficulty: float
    cost_share: float
    """How much of a message's cost is charged. The gates do not learn while it is 0."""
    action_barrier: float
    gate_barrier: float
    """The weights of the terms that keep rare choices alive, in advantage deviations."""
    rate_share: float


def phase_at(progress: float, recipe: Recipe) -> Phase:
    """`progress` runs from 0 to 1."""
    listening = recipe.listening
    charged = listening + 0.2 * (1 - listening)
    settling = listening + 0.5 * (1 - listening)
    return Phase(
        difficulty=float(np.interp(progress, (0, listening), (0, 1))),
        cost_share=float(np.interp(progress, (listening, charged), (0, 1))),
        action_barrier=_glide(progress, (0.5 * listening, charged, 1), (0.1, 0.01, 0.002)),
        gate_barrier=recipe.doubt * _glide(progress, (charged, settling, 1), (1, 0.3, 0.02)),
        rate_share=float(np.interp(progress, (0.6, 1), (1, 0))),
    )


def _glide(progress: float, points: tuple[float, ...], values: tuple[float, ...]) -> float:
    return float(np.exp(np.interp(progress, points, np.log(values))))
