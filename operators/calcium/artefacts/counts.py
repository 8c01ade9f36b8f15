"""Telling when a digitiser has spoilt the noise, from which the offset is measured."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

CountFault = tuple[Literal["clipped", "coarse"], float]
"""What is wrong with a frame's counts, and the lowest of them."""
_SAMPLE = 8192  # pixels
_CLIPPED = 0.005  # of them; so few already skew the noise of the dimmest parts


def count_fault(pixels: NDArray[Any], noise: float) -> CountFault | None:
    sample = pixels[:: max(pixels.size // _SAMPLE, 1)]
    sample = sample[sample.min(1) < sample.max(1)]  # some programs leave rows empty
    values, numbers = np.unique(sample, return_counts=True)
    if len(values) < 2:
        return None
    lowest, step = float(values[0]), float(np.diff(values).min())
    if 0.8 < noise * noise / (step * (float(sample.mean()) - lowest)) < 2:
        return None  # each count is a photon
    if noise < step:
        return "coarse", lowest
    is_piled_up = numbers[0] > max(_CLIPPED * sample.size, 2 * numbers[1], 8)
    return ("clipped", lowest) if is_piled_up else None
