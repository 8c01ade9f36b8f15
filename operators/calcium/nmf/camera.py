"""Estimating what a camera adds to the light."""

import numpy as np

from ...numba_tools.kernels import Floats

_GROUPS = 12


def estimate_offset(movie: Floats) -> float:
    """The pixel value of darkness, from how shot noise grows with brightness.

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
