"""The shapes of the virtual tissue. Each source of light is one sparse row over the scene."""

import math
from typing import Any

import numpy as np
import scipy  # which loads its parts on first use
from numpy.typing import NDArray

from ranvier.pipeline import InputError

Array = NDArray[Any]
_WAVES = 16


def scatter(random: np.random.Generator, count: int, size: int, diameter: float) -> Array:
    """One cell each in squares of a grid, moved about so that neighbours may touch."""
    across = int((size - diameter) // (1.2 * diameter))
    if max(across, 0) ** 2 < count:
        raise InputError(f"{count} cells of {diameter:g} pixels do not fit in {size}×{size}")
    squares = np.stack(np.divmod(random.permutation(across**2)[:count], across), 1)
    places = squares + 0.5 + random.uniform(-0.2, 0.2, squares.shape)
    return np.asarray(diameter / 2 + places * (size - diameter) / across)


def draw_cell(random: np.random.Generator, centre: Array, radius: float, side: int) -> Any:
    reach = np.arange(-math.ceil(1.6 * radius), math.ceil(1.6 * radius) + 1)
    rows, columns = np.meshgrid(*(round(at) + reach for at in centre), indexing="ij")
    offsets = (rows - centre[0]) + 1j * (columns - centre[1])
    bulge = 0.08 * np.cos(2 * np.angle(offsets) + random.uniform(0, 2 * math.pi))
    distance = np.abs(offsets) / (radius * (random.uniform(0.85, 1.1) + bulge))
    weights = np.exp(-(distance**8)) - random.uniform(0.2, 0.6) * np.exp(-((2 * distance) ** 4))
    kept = (weights > 0.01) & (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < side)
    where = np.zeros(kept.sum(), int), (rows * side + columns)[kept]
    return scipy.sparse.coo_array((weights[kept], where), (1, side * side))


def draw_dendrite(random: np.random.Generator, side: int, diameter: float) -> Any:
    """A winding branch, 2 to 10 cells long and a quarter of one wide, that dips out of focus."""
    steps = round(2 * diameter * random.uniform(2, 10))
    turns = random.uniform(0, 2 * math.pi) + random.normal(0, 0.2 / diameter**0.5, steps).cumsum()
    path = 0.5 * np.stack([np.sin(turns), np.cos(turns)], 1).cumsum(0)
    path += random.uniform(0, side, 2) - path[steps // 2]
    width = diameter * random.uniform(0.07, 0.13)
    low, high = np.clip([path.min(0) - 3 * width, path.max(0) + 3 * width], 0, side).astype(int)
    pixels = np.mgrid[low[0] : high[0], low[1] : high[1]].reshape(2, -1).T
    distance, nearest = scipy.spatial.KDTree(path).query(pixels)
    focus = 0.75 + 0.25 * np.sin(nearest / diameter * random.uniform(0.5, 1.5))
    weights = focus * np.exp(-0.5 * (distance / width) ** 2)
    kept = weights > 0.01
    where = np.zeros(kept.sum(), int), pixels[kept] @ (side, 1)
    return scipy.sparse.coo_array((weights[kept], where), (1, side * side))


def draw_bends(random: np.random.Generator, count: int, size: int, span: float) -> Array:
    """[count, 2, size, size]: smooth fields with no mean, which change over about `span` pixels.

    Mixed with standard normal weights, they have an RMS of 1.
    """
    numbers = random.normal(0, 1 / span, (2, count, 2, _WAVES, 1))
    down, across = np.exp(1j * numbers * np.arange(size))
    phases = np.exp(2j * math.pi * random.random((count, 2, _WAVES, 1)))
    bends = ((phases * down).swapaxes(2, 3) @ across).real
    bends -= bends.mean((2, 3), keepdims=True)
    return np.asarray(bends / math.sqrt(count * np.mean(bends**2)), np.float32)
