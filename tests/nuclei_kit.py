"""Drawn nuclei, with their true labels."""

import numpy as np
from scipy import ndimage


def discs(shape, centres, radius=9):
    """A label image. Where discs overlap, a pixel goes to the nearer centre."""
    y, x = np.mgrid[: shape[0], : shape[1]]
    distances = np.array([np.hypot(y - a, x - b) for a, b in centres])
    return np.where(distances.min(0) < radius, distances.argmin(0) + 1, 0).astype(np.int32)


def stained(labels, seed=0):
    """As an 8-bit camera sees them."""
    light = 12 + ndimage.gaussian_filter(150.0 * (labels > 0), 1)
    return np.random.default_rng(seed).normal(light, 3).clip(0, 255).astype(np.uint8)


def field(shape=(96, 112), offset=0):
    """An image and its labels: five nuclei, of which two touch."""
    centres = np.array([(20, 20), (24, 70), (60, 30), (60, 46), (74, 84)]) + offset
    labels = discs(shape, centres)
    return stained(labels), labels
