"""Turning a noisy estimate into a footprint, and measuring it."""

import math
from typing import NamedTuple

import numpy as np

from ...array_types import Floats, Image
from ...numba_tools.kernels import kernel
from ..kernels.filters import blur

_OUTLINE = 0.25  # of the peak


class Shape(NamedTuple):
    """A footprint's centre within its patch, and the ellipse that fits it."""

    y: float
    x: float
    long: float
    """The axes of the uniform ellipse that has the same moments, in pixels."""
    short: float
    fill: float
    """The footprint's area over that ellipse's."""


@kernel
def keep_connected(
    values: Image, smooth: Image, anchor: Image, share: float, least: float
) -> Floats:
    """The positive values on and next to the island of `smooth` that peaks under `anchor`.

    The island ends at `share` of that peak, or at `least` if that is higher.
    """
    side = len(values)
    start = np.argmax(smooth * anchor)
    level = max(share * smooth[start // side, start % side], least)
    kept = np.zeros((side, side), np.float32)
    if not smooth[start // side, start % side] > level:
        return kept
    queued = np.zeros((side, side), np.bool_)
    queue = [start]
    while queue:
        y, x = divmod(queue.pop(), side)
        for i, j in ((y, x), (y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if 0 <= i < side and 0 <= j < side and not queued[i, j]:
                queued[i, j] = True
                kept[i, j] = max(values[i, j], 0)
                if smooth[i, j] > level:
                    queue.append(i * side + j)
    return kept


@kernel
def moments(patch: Image) -> tuple[float, float, float, float, float, float]:
    """The centre (y, x), the covariances yy, xx and xy, and the area that the weights amount to."""
    mass = squares = sy = sx = syy = sxx = sxy = 0.0
    for y in range(len(patch)):
        for x in range(len(patch)):
            w = patch[y, x]
            mass, squares, sy, sx = mass + w, squares + w * w, sy + w * y, sx + w * x
            syy, sxx, sxy = syy + w * y * y, sxx + w * x * x, sxy + w * x * y
    cy, cx = sy / mass, sx / mass
    return cy, cx, syy / mass - cy**2, sxx / mass - cx**2, sxy / mass - cy * cx, mass**2 / squares


def tidy(estimate: Floats, noise: float, anchor: Floats, diameter: float) -> Floats:
    """One non-negative blob, smoothed as far as its pixel noise calls for. It may be empty."""
    sigma = max(diameter / 10, 0.7)
    smooth = blur(estimate, sigma)
    doubt = noise**2 / (noise**2 + (0.15 * float(smooth.max())) ** 2)
    values = estimate + np.float32(doubt) * (smooth - estimate)
    return keep_connected(values, smooth, anchor, _OUTLINE, 1.5 * noise / (3.5 * sigma))


def measure(patch: Floats) -> Shape:
    y, x, yy, xx, xy, area = moments(patch)
    middle, spread = (yy + xx) / 2 + 1 / 12, math.hypot((yy - xx) / 2, xy)
    long, short = 4 * math.sqrt(middle + spread), 4 * math.sqrt(middle - spread)
    return Shape(y, x, long, short, area / (math.pi / 4 * long * short))


def is_cell_like(shape: Shape, diameter: float) -> bool:
    """Whether it is round, solid and of about that size."""
    size = math.sqrt(shape.long * shape.short) / diameter
    return 0.65 < size < 1.55 and shape.long < 1.8 * shape.short and shape.fill > 0.65
