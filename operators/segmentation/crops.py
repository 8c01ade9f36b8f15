"""Random training crops, varied in scale, contrast, texture, sharpness and noise."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ranvier.pipeline import InputError

from ..array_types import Floats
from .intensity import compress, level
from .network import BEST_DIAMETER
from .resizing import resize, resize_labels, scaled
from .training_kernels import warp, write_targets

Example = tuple[NDArray[Any], NDArray[Any]]
"""An image, and its label image with 0 as the background."""
SIZE = 112
_DIAMETERS = 8.0, 64.0
_TEXTURE_SIZE = 384
_GRAINS = 0.0, 0.7, 1.5, 3.0, 8.0, 24.0


def median_diameter(label_images: Sequence[NDArray[Any]]) -> float | None:
    """None if they hold no object."""
    areas = [n for each in label_images for n in np.unique(each[each > 0], return_counts=True)[1]]
    return 2 * math.sqrt(np.median(areas) / math.pi) if areas else None


class _LabelledImage:
    """One example, levelled and rescaled, from which crops are cut."""

    def __init__(self, pixels: NDArray[Any], labels: NDArray[Any], zoom: float) -> None:
        self.image, self.is_dark = level(pixels)
        if labels.shape != self.image.shape:
            raise InputError(f"an image of shape {pixels.shape} has labels of {labels.shape}")
        shape = scaled(labels.shape, zoom)
        self.image, labels = resize(self.image[None], shape)[0], resize_labels(labels, shape)
        names = np.union1d(labels, [0])
        dense = np.searchsorted(names, labels)
        self.labels = np.ascontiguousarray(dense, np.float32)
        self.diameter = median_diameter([labels]) or BEST_DIAMETER
        self.inside = np.argwhere(dense[::4, ::4]).astype(np.int32) * 4
        self.kind = pixels.shape, self.is_dark


class Crops:
    """An endless supply of augmented training batches, cut from the examples."""

    def __init__(self, examples: Sequence[Example], seed: int, zoom: float = 1.0) -> None:
        self._random = np.random.default_rng(seed)
        self._sources = [_LabelledImage(*example, zoom) for example in examples]
        # Size and polarity tell experiments apart. Rare ones are drawn more than their share.
        counts = Counter(source.kind for source in self._sources)
        odds = np.array([(1 + s.is_dark) / math.sqrt(counts[s.kind]) for s in self._sources])
        self._odds = odds / odds.sum()
        noise = self._random.standard_normal((_TEXTURE_SIZE,) * 2, np.float32)
        textures = [ndimage.gaussian_filter(noise, grain, mode="wrap") for grain in _GRAINS]
        self._textures: list[Floats] = [(t - t.mean()) / t.std() for t in textures]

    def batch(self, count: int) -> tuple[Floats, Floats]:
        """Frames [count, 1, SIZE, SIZE], and the four planes of `write_targets` for each."""
        frames = np.empty((count, 1, SIZE, SIZE), np.float32)
        targets = np.empty((count, 4, SIZE, SIZE), np.float32)
        image, labels = np.empty((2, SIZE, SIZE), np.float32)
        for n, chosen in enumerate(self._random.choice(len(self._odds), count, p=self._odds)):
            source = self._sources[chosen]
            warp(source.image, source.labels, self._placement(source), image, labels)
            write_targets(labels, targets[n])
            frames[n, 0] = compress(self._restyle(image, labels, source.is_dark))
        return frames, targets

    def _between(self, low: float, high: float) -> float:
        return math.exp(self._random.uniform(math.log(low), math.log(high)))

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _placement(self, source: _LabelledImage) -> Floats:
        random = self._random
        smallest, largest = (diameter / source.diameter for diameter in _DIAMETERS)
        zoom = self._between(min(max(0.5, smallest), 1), max(min(1.7, largest), 1))
        stretch, angle = self._between(0.78, 1.28), random.uniform(0, 2 * math.pi)
        if self._chance(0.3):
            angle -= angle % (math.pi / 2)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        matrix = turn * [stretch, (-1 if self._chance(0.5) else 1) / stretch] / zoom
        shape = np.array(source.image.shape)
        centre = random.random(2) * shape
        if len(source.inside) and self._chance(0.7):
            centre = source.inside[random.integers(len(source.inside))] + random.normal(0, 20, 2)
        margin = np.minimum(0.45 * SIZE / zoom, shape / 2)
        corner = np.clip(centre, margin, shape - margin) - matrix @ [SIZE / 2, SIZE / 2]
        return np.column_stack([matrix, corner]).astype(np.float32).ravel()

    def _texture(self, finest: int, coarsest: int) -> Floats:
        top, left = self._random.integers(_TEXTURE_SIZE - SIZE, size=2)
        texture = self._textures[self._random.integers(finest, coarsest + 1)]
        return texture[top : top + SIZE, left : left + SIZE]

    def _restyle(self, image: NDArray[Any], labels: Floats, is_dark: bool) -> Floats:
        uniform = self._random.uniform
        if self._chance(0.6):
            image = np.maximum(image, 1e-6) ** self._between(0.6, 1.6) + np.minimum(image, 0)
        if self._chance(0.3):  # chromatin
            image = image * np.exp(self._texture(1, 3) * (labels > 0) * uniform(0.05, 0.35))
        if self._chance(0.15):  # a stain that is strongest at the rim
            core = ndimage.uniform_filter((labels > 0).astype(np.float32), 7) ** 4
            image = image * (1 - core * uniform(0.2, 0.65))
        if self._chance(0.3):  # uneven staining and light
            image = image * np.exp(self._texture(4, 5) * uniform(0.1, 0.45))
        if self._chance(0.5 if is_dark else 0.25):  # cytoplasm and tissue
            tissue = np.clip(self._texture(4, 5) * uniform(0.5, 4) + uniform(0, 2), 0, 1)
            tissue *= 1 + self._texture(1, 3) * uniform(0, 0.3)
            brightness = float(image[labels > 0].mean()) if labels.any() else 0.5
            image = image + tissue * (brightness * uniform(0.1, 0.6)) * np.maximum(1 - image, 0)
        if self._chance(0.2):
            image = ndimage.gaussian_filter(image, uniform(0.5, 1.6), truncate=2.5)
        image = image * self._between(0.55, 1.5) + uniform(-0.03, 0.08)
        if self._chance(0.25):  # haze
            image = image + (self._texture(5, 5) + 1.5) * uniform(0, 0.12)
        if self._chance(0.5):
            image = image + self._texture(0, 1) * self._between(0.01, 0.14)
        if self._chance(0.08):  # hot pixels
            image[self._texture(0, 0) > 3.3] += uniform(0.5, 4)
        return np.asarray(image, np.float32)
