"""Rescaling frames and label images so that their pixels' centres stay in step."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ..numba_tools.kernels import Floats


def scaled(shape: tuple[int, ...], zoom: float) -> tuple[int, int]:
    return max(round(shape[0] * zoom), 1), max(round(shape[1] * zoom), 1)


def resize(planes: Floats, shape: tuple[int, ...]) -> Floats:
    """From [C, H, W] to [C, *shape]."""
    if planes.shape[1:] == shape:
        return planes
    batch = torch.from_numpy(np.ascontiguousarray(planes))[None]
    resized = functional.interpolate(batch, shape, mode="bilinear", antialias=True)
    return np.ascontiguousarray(resized[0].numpy())


def resize_labels(labels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    sides = zip(shape, labels.shape, strict=True)
    return labels[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in sides))]
