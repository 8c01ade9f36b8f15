"""A small network that tells cell bodies from neurites, neuropil and noise.

tools/train_cells.py trains it on simulated tissue alone; see weights/MODEL_CARD.md.
"""

import functools
import math
from importlib import resources
from typing import NamedTuple

import numpy as np

from ...array_types import Floats, Ints
from ..kernels.classifier_kernels import GRID, dense, draw_pictures, gather_taps
from .background import Background
from .component import Component

CONVOLUTIONS = ("first", "second", "third")
Weights = dict[str, tuple[Floats, Floats]]
"""Each layer's weights [outputs, inputs] and biases."""
_THIN = 0.6  # of a diameter


class Description(NamedTuple):
    """What the network sees of some components."""

    pictures: Floats
    facts: Floats


def describe(
    chosen: list[Component],
    components: list[Component],
    shapes: tuple[Ints, Floats],
    background: Background,
    diameter: float,
    now: int,
) -> Description:
    """`shapes` are the corners and patches of all `components`, and `now` counts the bins."""
    row_of = {c: row for row, c in enumerate(components)}
    pictures = draw_pictures(
        np.array([row_of[c] for c in chosen]),
        np.array([c.shape[:2] for c in chosen], np.float32),
        np.array([c.patch if c.estimate is None else c.estimate for c in chosen]),
        *shapes,
        np.array([c.trace for c in components]),
        background.resting,
        diameter,
    )
    # Where neurites abound and flash brightly, a faint blob is more likely a tangle of them.
    thin = [c.peak for c in components if c.shape.short < _THIN * diameter]
    clutter = len(thin) * diameter**2 / background.resting.size
    scene = [
        math.log(0.02 + clutter) / 2,
        math.log((6 + sum(thin)) / (1 + len(thin)) / 10),
        math.log(min(max(diameter, 5), 18) / 10),
        math.log(min(now, 1500) / 100) / 2,
        background.one_photon,
    ]
    facts = [scene + _facts(c, diameter, now) for c in chosen]
    return Description(pictures, np.array(facts, np.float32))


def _facts(c: Component, diameter: float, now: int) -> list[float]:
    evidence = min(c.evidence, 1e5) + 1
    return [
        math.log(evidence / 300) / 2,
        math.log((min(c.peak, 100) + 1) / 10),
        math.log(min(now - c.born + 1, 1500) / 30) / 2,
        math.log(0.01 + min(c.dips, 1)) / 2 + 1,
        2 * min(max(c.tail, -0.5), 1.5) - 1,
        math.log(0.01 + c.duty) / 2 + 1,
        2 * math.log(c.shape.long / diameter),
        2 * math.log(c.shape.short / diameter),
        3 * (min(c.shape.fill, 1.2) - 0.8),
        math.log(0.05 + min(c.misfit, 5)) / 2,
        c.is_silent,
    ]


def log_odds(description: Description, weights: Weights) -> Floats:
    """That each is one cell's body, with that cell's own activity, and the best of its kind."""
    values, side = description.pictures, GRID
    count = len(values)
    for name in CONVOLUTIONS:
        taps = gather_taps(values.reshape(count, side * side, -1), side)
        values, side = dense(taps, *weights[name]), side // 2
    values = np.hstack([values.reshape(count, -1), description.facts])
    last, bias = weights["last"]
    return np.asarray((dense(values, *weights["hidden"]) * last).sum(1) + bias, np.float32)


@functools.cache
def load_weights() -> Weights:
    path = resources.files("ranvier.operators.calcium") / "weights" / "cells.npz"
    with path.open("rb") as file, np.load(file) as stored:
        return {
            name: (stored[name].astype(np.float32), stored[f"{name}_bias"].astype(np.float32))
            for name in (*CONVOLUTIONS, "hidden", "last")
        }
