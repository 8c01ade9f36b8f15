"""Fitting ellipses to the edges of cell bodies, along rays from their centres."""

import math

import numpy as np

from ...array_types import Floats, Image, Vector
from ...numba_tools.kernels import helper, kernel

RAYS = 16
NUCLEUS, RIM, OUTSIDE = 0.25, 0.75, 1.25
"""Where each ray is read, in radii."""
_ANGLES = 2 * np.pi * (np.arange(RAYS) + 0.5) / RAYS
_WAVES = np.array([f(k * _ANGLES) for k in (1, 2) for f in (np.sin, np.cos)], np.float32)
_LONGEST = 0.22  # of the radius, by which the outline may leave a circle


@helper
def _read(image: Image, y: float, x: float) -> float:
    """Beyond the image, its edge repeats."""
    y, x = min(max(y, 0.0), image.shape[0] - 1.001), min(max(x, 0.0), image.shape[1] - 1.001)
    row, column = int(y), int(x)
    down, across = y - row, x - column
    upper = image[row, column] + across * (image[row, column + 1] - image[row, column])
    lower = image[row + 1, column] + across * (image[row + 1, column + 1] - image[row + 1, column])
    return float(upper + down * (lower - upper))


@helper
def _along(image: Image, outline: Vector, ray: int, place: float) -> float:
    reach = place * outline[2] * (1 + outline[3] * _WAVES[2, ray] + outline[4] * _WAVES[3, ray])
    return _read(image, outline[0] + reach * _WAVES[0, ray], outline[1] + reach * _WAVES[1, ray])


@helper
def _contrast(image: Image, outline: Vector, is_ring: bool, scale: float) -> float:
    """Each ray's step is compressed, so that one bright neighbour cannot draw the outline."""
    total = 0.0
    for ray in range(RAYS):
        rim = _along(image, outline, ray, RIM)
        step = rim - _along(image, outline, ray, OUTSIDE)
        if is_ring:
            step = min(step, 2 * (rim - _along(image, outline, ray, NUCLEUS)))
        total += step / math.sqrt(abs(step) / scale + 1)
    return total / (RAYS * scale)


@kernel
def fit_outlines(
    image: Image, starts: Image, radius: float, is_ring: bool, hopeless: float
) -> Floats:
    """Climb from each (y, x, scale of contrast) to the clearest outline of about that radius.

    Returns the outlines (y, x, radius, and two terms of elongation). A start whose best circle
    has a contrast under `hopeless` gets a radius of 0.
    """
    outlines = np.zeros((len(starts), 5), np.float32)
    for n in range(len(starts)):
        outline, scale = outlines[n], starts[n, 2]
        outline[0], outline[1] = starts[n, 0], starts[n, 1]
        best, best_radius = hopeless, 0.0
        for share in (0.8, 1.0, 1.25):
            outline[2] = share * radius
            contrast = _contrast(image, outline, is_ring, scale)
            if contrast > best:
                best, best_radius = contrast, share * radius
        outline[2] = best_radius
        if not best_radius:
            continue
        for stride in (0.12, 0.1, 0.05):
            for term in range(5):
                step = stride * outline[2] if term < 3 else stride
                for _ in range(2):
                    outline[term] += step
                    contrast = _contrast(image, outline, is_ring, scale)
                    if contrast > best and math.hypot(outline[3], outline[4]) < _LONGEST:
                        best = contrast
                        break
                    outline[term] -= step
                    step = -step
    return outlines


@kernel
def read_rays(image: Image, outlines: Image, places: Vector) -> Floats:
    """The image at [outlines, places, RAYS], where the places are in radii from the centre."""
    readings = np.zeros((len(outlines), len(places), RAYS), np.float32)
    for n in range(len(outlines)):
        for k in range(len(places)):
            for ray in range(RAYS):
                readings[n, k, ray] = _along(image, outlines[n], ray, places[k])
    return readings


@kernel
def peaks(image: Image, least: Image, block: int) -> Floats:
    """The (y, x) of each local maximum above `least`, which has one value to a block."""
    found = []
    for y in range(1, image.shape[0] - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        floors = least[min(y // block, least.shape[0] - 1)]
        for x in range(1, image.shape[1] - 1):
            before = max(above[x - 1], above[x], above[x + 1], row[x - 1])
            after = max(below[x - 1], below[x], below[x + 1], row[x + 1])
            is_peak = (row[x] > before) & (row[x] >= after)
            if is_peak and row[x] > floors[min(x // block, len(floors) - 1)]:
                found.append((y, x))
    places = np.zeros((len(found), 2), np.float32)
    for n in range(len(found)):
        places[n, 0], places[n, 1] = found[n]
    return places
