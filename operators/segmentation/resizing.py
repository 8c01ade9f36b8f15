"""Fitting frames to a network: rescaling with the pixels' centres in step, and cutting tiles."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ..array_types import Floats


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


class Span(NamedTuple):
    """One tile's extent along one side of a frame."""

    window: slice
    """What the network sees."""
    core: slice
    """The part of the frame that is taken from this window."""
    core_in_window: slice


def spans(length: int, tile: int, margin: int) -> Iterator[Span]:
    """The cores cover the length once, and each is `margin` away from its window's cut ends."""
    done = 0
    while done < length:
        start = max(done - margin, 0)
        stop = min(start + tile, length)
        until = stop if stop == length else stop - margin
        yield Span(slice(start, stop), slice(done, until), slice(done - start, until - start))
        done = until
