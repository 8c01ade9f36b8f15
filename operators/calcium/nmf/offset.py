"""The pixel value of darkness, which ΔF/F's divisor must leave out, from the noise of the light.

Shot noise makes both the variance and the third cumulant of a pixel proportional to its light. Read
noise adds to the variance only. So a line through the variances meets zero below the offset, but is
precise, while a line through the third cumulants meets zero at it, and takes more frames.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...array_types import Floats
from ..kernels.noise_kernels import BLOCK, block_cumulants, fit_cumulants

_GROUPS = 12
_BAND = 1 << 14  # pixels of a frame that are measured
_DWELL = 128  # frames for which one band is measured
_WARM_UP = 6  # of those, before its mean and variance are of use
_LEAST_FRAMES = 24
_MEMORY = 10_000  # frames
_RECENT = 100
_SAFE = 4.0  # standard errors from which a line is known to rise
_ROUGH = 0.15  # of the light
_STEEPEST = 4.0
"""The third cumulant's slope is the gain squared, or up to twice that with a photomultiplier. Much
more comes from activity, in a movie with little noise."""
_GOLDEN = 0.618034


class Estimate(NamedTuple):
    """A value with its standard error."""

    value: float
    error: float


@dataclass(eq=False)
class OffsetMeter:
    """Measures offset, light and noise in a band of rows, which moves over the registered frames.

    Each frame gives lines of its own, since resampling scales its cumulants by its own factors.
    """

    frames: int = 0
    """Those that have been measured."""
    level: float = math.nan
    """The recent mean of a pixel, above `origin`."""
    variance: float = math.nan
    origin: float = math.nan
    """A level near the pixels', which keeps the sums small."""
    darkest: float = math.inf
    _seen: int = 0
    _spread: float = 0.0
    _mean: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    _variances: Floats = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    _sums: list[list[float]] = field(default_factory=lambda: [[0.0] * 6, [0.0] * 6])
    """For each line, the sums of 1, a, b, aa, ab and bb over the frames. See `fit_cumulants`."""

    def rows(self, height: int, width: int) -> slice:
        """Those that `add` takes next."""
        count = min(max(_BAND // width // BLOCK, 1), height // BLOCK) * BLOCK
        # Steps of the golden ratio spread any number of bands evenly.
        top = round((0.5 + _GOLDEN * (self._seen // _DWELL)) % 1 * (height - count))
        return slice(top, top + count)

    def add(self, band: Floats, box: tuple[int, int, int, int]) -> None:
        """`box` is the top, bottom, left and right of the band's pixels that the camera saw."""
        seen = self._seen % _DWELL
        self._seen += 1
        if not seen:
            self._mean = band.copy()
            self._variances = np.zeros((len(band) // BLOCK, band.shape[1] // BLOCK), np.float32)
            if math.isnan(self.origin):
                self.origin = float(band.mean())
            return
        top, bottom, left, right = box
        whole = -(-top // BLOCK), bottom // BLOCK, -(-left // BLOCK), right // BLOCK
        counted = np.array(whole if seen >= _WARM_UP else (0, 0, 0, 0), np.int64)
        blocks = block_cumulants(band, seen, self._mean)
        fit = fit_cumulants(blocks, counted, seen - 1, self.origin, self._variances).tolist()
        if not math.isfinite(sum(fit)):
            return
        self.frames += 1
        for sums, a, b in zip(self._sums, fit[0:4:2], fit[1:4:2], strict=True):
            for n, term in enumerate((1, a, b, a * a, a * b, b * b)):
                sums[n] += term - sums[n] / _MEMORY
        if self.frames == 1:
            self.level, self.variance = fit[4:6]
        self.level += (fit[4] - self.level) / min(self.frames, _RECENT)
        self.variance += (fit[5] - self.variance) / min(self.frames, _RECENT)
        self._spread += fit[7] - self._spread / _MEMORY
        self.darkest = min(self.darkest, fit[6])

    def estimate(self) -> Estimate | None:
        """None while the noise is not known to grow with brightness.

        The error is infinite while read noise cannot be told from shot noise.
        """
        lowest, skewed = map(_zero_of, self._sums)
        if lowest is None or self.frames < _LEAST_FRAMES:
            return None
        if lowest.error > _ROUGH * (self.level - lowest.value):
            return None
        value, error = lowest.value, math.inf
        gain, steepness = (sums[1] / self._spread for sums in self._sums)
        if skewed is None or steepness > _STEEPEST * gain * gain:
            # It is only a lower bound then, and few detectors go below zero.
            value = max(value, -self.origin)
        else:
            error = skewed.error
            # Most detectors have little read noise, so a gap counts only as far as it is certain.
            if (gap := skewed.value - value) > 2 * error:
                value += gap - 4 * error * error / gap
        # Pixels darker than darkness, as in a border filled with zeros, put both in doubt.
        error = max(error, value - self.darkest)
        return Estimate(self.origin + min(value, self.darkest), error)


def _zero_of(sums: list[float]) -> Estimate | None:
    """Where a line meets zero, if it is known to rise."""
    count, a, b, aa, ab, bb = sums
    if a <= 0 or a * a <= _SAFE**2 * (aa - a * a / count):
        return None
    zero = b / a
    return Estimate(zero, math.sqrt(max(bb - 2 * zero * ab + zero * zero * aa, 0)) / a)


def estimate_offset(movie: Floats) -> float:
    """A first guess from the bins of the start-up, which takes no account of read noise.

    The variance is gain × (mean - offset), so a line through pixels of different brightness meets
    zero at the offset. Where the view is too even to draw that line, the offset is taken as 0.
    It never lies above the darkest pixels.
    """
    stride = max(round((movie[0].size / 30_000) ** 0.5), 1)
    sample = movie[:, ::stride, ::stride].reshape(len(movie), -1).astype(np.float64)
    # Grouped by other bins than those that are measured, or noise would flatten the line.
    order = np.argsort(sample[::3].mean(0), kind="stable")
    first, second = sample[1::3], sample[2::3]
    first = first[: len(second)]
    groups = np.array_split(order, _GROUPS)
    means = np.array([(first[:, g] + second[:, g]).mean() / 2 for g in groups])
    spreads = np.array([np.median((first[:, g] - second[:, g]) ** 2) for g in groups])
    darkest = float(np.percentile(sample.mean(0), 0.5))
    if np.ptp(means) > 0 and np.ptp(spreads) > 0 and np.corrcoef(means, spreads)[0, 1] > 0.9:
        gain, intercept = np.polyfit(means, spreads, 1)
        return min(float(-intercept / gain), darkest)
    return min(0.0, darkest)
