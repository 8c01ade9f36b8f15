"""Finding the cell bodies that are plain to see in a resting image."""

from typing import NamedTuple

import numpy as np

from ...array_types import Floats
from ..kernels.filters import blur, shrink
from .outlines import NUCLEUS, OUTSIDE, RIM, fit_outlines, peaks, read_rays

_SIZES = (0.7, 1.38)  # of the diameter that is looked for
_DISC_PLACES = np.array([NUCLEUS, RIM, OUTSIDE, 1.6], np.float32)
_RING_PLACES = np.array([0.38, RIM, 1.12], np.float32)  # close together, as cytoplasm is thin
_PLAIN_RING = 0.68  # in units of the texture around it; simulated clutter stays below this
_RING_EDGE = 0.87  # a ring is brightest further out than a ray is read, so its outline is too wide
_BLOB_EDGE, _DISC_EDGE = 0.4, 0.8  # shares of the fall from inside to afar that lie at the outline
_LEAST_CONTRAST = 0.08  # of the light; a one-photon image is smooth enough to show far less
_HOPELESS = 0.35
_APART = 0.75  # of two bodies' mean diameter


class Body(NamedTuple):
    """A ring with a dark nucleus, or a filled disc."""

    y: float
    x: float
    diameter: float
    score: float
    """How plain it is: 1 for the faintest that are reported, and 2 or more beyond doubt."""
    elongation: complex
    """The radius at the angle a from the x axis is longer by the real part of this × exp(-2ia)."""
    is_ring: bool

    def seed(self, shape: tuple[int, ...]) -> tuple[int, int, Floats]:
        """A smooth model of its footprint in a frame of that shape, as its corner and weights."""
        reach = 0.7 * self.diameter
        top, left = (max(round(at - reach), 0) for at in (self.y, self.x))
        bottom, right = (round(at + reach) + 1 for at in (self.y, self.x))
        y, x = np.ogrid[top : min(bottom, shape[0]), left : min(right, shape[1])]
        offset = (x - self.x) + 1j * (y - self.y)
        stretch = 1 + (self.elongation * np.exp(-2j * np.angle(offset))).real
        distance = np.abs(offset) / (stretch * self.diameter / 2)
        box = np.exp(-0.7 * distance**8) - 0.6 * self.is_ring * np.exp(-((1.8 * distance) ** 4))
        return top, left, np.where(box > 0.05, box, 0).astype(np.float32)


def find_bodies(resting: Floats, diameter: float, noise: float) -> list[Body]:
    """The bodies of about that diameter, the plainest first. `noise` is that of one pixel.

    A body is brighter than its surround on nearly every side, by more than the tissue's texture
    could make it. It also has a dark nucleus, or else a sharp edge, which a bright dot or a cell
    out of focus lacks.
    """
    factor = max(int(diameter / 8), 1)
    size = diameter / factor
    top, left, resting = without_borders(resting)
    if min(resting.shape) < 1.5 * diameter:
        return []
    image = shrink(np.ascontiguousarray(resting, np.float32), factor)
    fine = blur(image, max(size / 24, 0.3))
    middle = blur(fine, size / 7)
    coarse = blur(middle, size / 3.5)
    block = max(round(size / 2), 2)
    least = 0.1 * noise / factor + 1e-6 * float(np.abs(image).max()) + 1e-30
    texture = _texture(shrink(np.abs(fine - middle), block), least)
    light = shrink(coarse, block)
    np.maximum(texture, _LEAST_CONTRAST / 4 * (light - light.min()), out=texture)
    bodies = []
    for is_ring, hints in ((True, coarse - middle), (False, 2 * (coarse - blur(coarse, size / 3)))):
        places = peaks(hints, texture, block)
        rows, columns = np.minimum(places.astype(int) // block, np.array(texture.shape) - 1).T
        scales = 4 * texture[rows, columns]
        starts = np.column_stack([places, scales])
        outlines = fit_outlines(fine, starts, size / 2, is_ring, _HOPELESS)
        sizes = 2 * outlines[:, 2] * (_RING_EDGE if is_ring else 1) / size
        fits = (_SIZES[0] < sizes) & (sizes < _SIZES[1])
        readings = read_rays(fine, outlines[fits], _RING_PLACES if is_ring else _DISC_PLACES)
        readings /= scales[fits, None, None]
        scores = _ring_scores(readings, sizes[fits]) if is_ring else _disc_scores(readings)
        found = np.column_stack([outlines[fits], sizes[fits] * diameter, scores])[scores >= 1]
        found[:, :2] = (found[:, :2] + 0.5) * factor - 0.5
        bodies += [
            Body(top + y, left + x, across, score, complex(cosine, sine), is_ring)
            for y, x, _, sine, cosine, across, score in found.tolist()
            if 0 <= y <= resting.shape[0] - 1 and 0 <= x <= resting.shape[1] - 1
        ]
    return plainest(bodies)


def plainest(bodies: list[Body]) -> list[Body]:
    """Of those that lie on one another, only the one with the best score."""
    bodies = sorted(bodies, key=lambda body: -body.score)
    y, x, diameters = np.reshape([body[:3] for body in bodies], (-1, 3)).T.copy()
    places, is_free = x + 1j * y, np.ones(len(bodies), bool)
    for n in range(len(bodies)):
        if is_free[n]:
            apart = _APART * (diameters[n + 1 :] + diameters[n]) / 2
            is_free[n + 1 :] &= np.abs(places[n + 1 :] - places[n]) > apart
    return [bodies[n] for n in np.flatnonzero(is_free)]


def without_borders(image: Floats) -> tuple[int, int, Floats]:
    """The corner and the pixels of what lies inside any blank rows and columns at its edges."""
    rows, columns = (np.flatnonzero(np.ptp(image, axis)) for axis in (1, 0))
    if not len(rows) or not len(columns):
        return 0, 0, image[:0, :0]
    inside = image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return int(rows[0]), int(columns[0]), inside


def _texture(detail: Floats, least: float) -> Floats:
    """The typical detail near each block. Blank parts, with less than noise has, do not count."""
    weights = (detail > least / 4).astype(np.float32) + np.float32(1e-3)
    logs = np.log(detail + np.float32(least))
    return np.asarray(np.exp(blur(weights * logs, 2.5) / blur(weights, 2.5)))


def _ring_scores(readings: Floats, sizes: Floats) -> Floats:
    """By the weaker of the 16 rays, but for two that a neighbour or a dendrite may cross."""
    nucleus, rim, outside = readings.transpose(1, 0, 2)
    inner, outer = (np.sort(rim - side)[:, 2:7].mean(1).clip(0) for side in (nucleus, outside))
    # Chance draws wide rings more easily than narrow ones.
    return np.asarray(np.sqrt(inner * outer) / (_PLAIN_RING * np.maximum(sizes, 1) ** 1.5))


def _disc_scores(readings: Floats) -> Floats:
    nucleus, rim, outside, beyond = readings.transpose(1, 0, 2)
    edge = np.sort(rim - outside)[:, :6].mean(1).clip(0)
    fall = np.maximum(np.median(np.maximum(nucleus, rim) - beyond, axis=1), 1e-3)
    sharpness = (np.median(rim - outside, axis=1) / fall - _BLOB_EDGE) / (_DISC_EDGE - _BLOB_EDGE)
    sharpness = sharpness.clip(0, 1)
    # No brightness makes up for a soft edge.
    return np.asarray(np.minimum(edge, 0.5 + 4 * sharpness) * sharpness)
