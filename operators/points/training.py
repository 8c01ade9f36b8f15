"""Training the point segmenter on tiles that carry ASPRS classes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import cross_entropy

from ranvier.pipeline import Cloud, InputError

from ..array_types import Floats, Ints
from ..torch_tools.optimiser import Optimiser
from .ground import find_ground
from .network import CLASSES, PointNetwork
from .pyramid import Level, build_pyramid

_ASPRS = {2: 0, 3: 1, 4: 1, 5: 1, 6: 2}
_CONTEXT = 30.0  # metres each way in which a crop's ground is found
_CROP = 7.0  # metres each way, at full density
_MOST_POINTS = 20_000
_CROPS_A_SCENE = 4
_POOL, _USES = 96, 2  # a crop is dear to prepare, so it is used again
_LEARNING_RATE = 4e-3
_WARM_UP = 0.03


def true_labels(cloud: Cloud) -> Ints:
    """Each point's place in CLASSES by its `classification` field, or -1 for any other class."""
    if "classification" not in cloud.fields:
        raise InputError(f"{cloud.name or 'the cloud'} has no classification field to learn from")
    labels = np.full(len(cloud), -1)
    for code, label in _ASPRS.items():
        labels[cloud.fields["classification"] == code] = label
    return labels


def class_ious(labels: NDArray[Any], truth: Ints) -> dict[str, float]:
    """Intersection over union of each class that occurs, among the points with a true label."""
    labels, truth = labels[truth >= 0], truth[truth >= 0]
    return {
        name: float(((labels == n) & (truth == n)).sum() / union)
        for n, name in enumerate(CLASSES)
        if (union := ((labels == n) | (truth == n)).sum())
    }


class PointTrainer:
    """Trains `network` in place on random crops of the tiles."""

    def __init__(self, network: PointNetwork, tiles: Sequence[Cloud], seed: int) -> None:
        self.steps = 0
        self._network, self._random = network, np.random.default_rng(seed)
        self._crops = _crops([_labelled(tile) for tile in tiles], self._random)
        self._pool = [next(self._crops)]  # before a budget's clock starts: it may compile kernels
        self._optimiser = Optimiser(network, clip=1.0, weight_decay=0.05)

    def step(self, progress: float) -> float:
        """Learn from one crop and return its loss. The rate falls to 0 as `progress` nears 1."""
        if self.steps % _USES == 0:
            self._pool = [*self._pool[1 - _POOL :], next(self._crops)]
        levels, truth = self._pool[self._random.integers(len(self._pool))]
        logits = self._network(levels)
        loss = cross_entropy(logits, torch.as_tensor(truth, device=logits.device), ignore_index=-1)
        rate = min(progress / _WARM_UP + 0.01, (1 + math.cos(math.pi * progress)) / 2)
        self._optimiser.descend(loss, _LEARNING_RATE * rate)
        self.steps += 1
        return loss.item()


def _labelled(tile: Cloud) -> tuple[Floats, Ints]:
    tile = tile.select(np.flatnonzero(np.isfinite(tile.points).all(axis=1)))
    truth = true_labels(tile)
    if not (truth >= 0).any():
        raise InputError(
            f"{tile.name or 'a tile'} has no point of class 2 (ground), 3 to 5 (vegetation) or "
            "6 (building)"
        )
    return tile.points, truth


def _crops(
    tiles: Sequence[tuple[Floats, Ints]], random: np.random.Generator
) -> Iterator[tuple[list[Level], Ints]]:
    while True:
        points, truth = tiles[int(random.integers(len(tiles)))]
        centre = random.choice(np.flatnonzero(truth >= 0))
        density = min(1.0, random.uniform(0.45, 1.25) ** 2)
        kept = _within(points, points[centre], _CONTEXT) & (random.random(len(points)) < density)
        kept[centre] = True
        points, truth = _distort(points[kept] - points[centre], random), truth[kept]
        heights = find_ground(points).height
        for centre in random.choice(np.flatnonzero(truth >= 0), _CROPS_A_SCENE):
            rows = np.flatnonzero(_within(points, points[centre], _CROP / math.sqrt(density)))
            rows = np.append(random.permutation(rows)[:_MOST_POINTS], centre)
            rows.sort()
            yield build_pyramid(points[rows], heights[rows]), truth[rows]


def _within(points: Floats, centre: Floats, reach: float) -> NDArray[np.bool_]:
    east, north = np.abs(points[:, 0] - centre[0]), np.abs(points[:, 1] - centre[1])
    inside: NDArray[np.bool_] = np.maximum(east, north) < reach
    return inside


def _distort(points: Floats, random: np.random.Generator) -> Floats:
    """Turn, stretch and tilt, so that a few flat tiles stand for other towns and for hillsides."""
    angle = random.uniform(0, 2 * math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    tilt = random.normal(0, random.choice([0.02, 0.15]), 2)
    matrix = np.array([[cos, sin, tilt[0]], [-sin, cos, tilt[1]], [0, 0, 1]])
    moved = points @ (matrix * random.uniform([0.8, 0.8, 0.7], [1.2, 1.2, 1.3]))
    noise = random.normal(0, random.uniform(0, 0.015), points.shape)
    distorted: Floats = (moved + noise + random.uniform(0, 4, 3)).astype(np.float32)
    return distorted
