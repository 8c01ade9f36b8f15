"""Finding how far an image lies from a template."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from ..kernels import Floats
from .filters import blur
from .motion_kernels import correlate_around

_LONGEST_CLIMB = 6


class Match(NamedTuple):
    y: float
    x: float
    strength: float
    """The height of the correlation peak, in units of what white noise of 1 would give."""


@dataclass(eq=False)
class Template:
    pattern: Floats
    """The mean image without its noise, and without the coarse changes that activity brings."""
    norm: float
    bias: tuple[float, float] = (0.0, 0.0)
    """Where the mean image itself peaks: the edges of a small view pull the peak aside."""
    sharpness: float = 0.0
    """The peak's curvature over its height, per square pixel."""

    @classmethod
    def of(cls, pattern: Floats, mean: Floats) -> Self:
        template = cls(pattern, math.sqrt(np.einsum("ij,ij->i", pattern, pattern).sum()))
        sums = correlate_around(mean, float(mean[::4].mean()), pattern, 0, 0)
        if sums[1, 1] > 0:
            template.bias = _vertex(sums)
            sides = sums[0, 1] + sums[2, 1] + sums[1, 0] + sums[1, 2]
            template.sharpness = float(2 - sides / (2 * sums[1, 1]))
        return template

    def climb(self, image: Floats, level: float, start: tuple[float, float], limit: int) -> Match:
        """The correlation peak that is uphill from `start`. Its strength is 0 if none is near."""
        y, x = round(start[0]), round(start[1])
        for _ in range(_LONGEST_CLIMB):
            if max(abs(y), abs(x)) > limit:
                break
            sums = correlate_around(image, level, self.pattern, y, x)
            dy, dx = _vertex(sums)
            best = int(sums.argmax())
            # On a ridge between two pixels, either is as good a centre as the other.
            if best == 4 or (max(abs(dy), abs(dx)) < 0.55 and sums[1, 1] > 0.9 * sums.flat[best]):
                strength = max(float(sums[1, 1]), 0.0) / self.norm if self.norm else 0.0
                return Match(y + dy - self.bias[0], x + dx - self.bias[1], strength)
            y, x = y + best // 3 - 1, x + best % 3 - 1
        return Match(*start, 0.0)

    def search(self, image: Floats, level: float, limit: int) -> Match:
        """The highest peak within `limit` pixels, judged on the middle of a large image."""
        sides = [min(side, max(256, 4 * limit)) for side in image.shape]
        middle = tuple(
            slice((n - m) // 2, (n + m) // 2) for n, m in zip(image.shape, sides, strict=True)
        )
        spectrum = fft.rfft2(image[middle] - np.float32(level))
        surface = fft.irfft2(spectrum * fft.rfft2(self.pattern[middle]).conj(), sides)
        offsets = np.arange(-limit, limit + 1)
        y, x = divmod(int(surface[np.ix_(offsets, offsets)].argmax()), len(offsets))
        return self.climb(image, level, (y - limit, x - limit), limit)


def without_noise(mean: Floats, feature_size: float) -> Floats:
    return blur(mean, max(feature_size / 12, 0.8))


def detail(image: Floats, feature_size: float) -> Floats:
    """What a blur would take away, faded out towards the edges."""
    pattern = image - blur(image, feature_size / 6)
    for axis in (pattern, pattern.T):
        reach = min(math.ceil(feature_size / 3), len(axis) // 4)
        taper = (np.arange(reach, dtype=np.float32) / reach)[:, None]
        axis[:reach] *= taper
        axis[: -reach - 1 : -1] *= taper
    return pattern


def _vertex(sums: Floats) -> tuple[float, float]:
    """The top of the bell through 3×3 values, from their middle. (1, 1) if there is none."""
    values = sums.ravel().tolist()
    # Lifted, so that the logarithm exists even where the peak is only one pixel wide.
    lift = max(0.0, 0.1 * max(values) - 1.1 * min(values))
    if min(values) + lift <= 0:
        return 1.0, 1.0
    a, b, c, d, e, f, g, h, i = (math.log(value + lift) for value in values)
    slope_y, slope_x = (h - b) / 2, (f - d) / 2
    yy, xx, xy = 2 * e - b - h, 2 * e - d - f, (c + g - a - i) / 4
    if min(yy, xx) <= 0:
        return 1.0, 1.0
    # Along a ridge the position is unknown, so do not let the fit slide far along it.
    xy = math.copysign(min(abs(xy), 0.7 * math.sqrt(yy * xx)), xy)
    determinant = yy * xx - xy * xy
    y, x = (xx * slope_y - xy * slope_x) / determinant, (yy * slope_x - xy * slope_y) / determinant
    return min(max(y, -1.0), 1.0), min(max(x, -1.0), 1.0)
