"""The kernels that compare each frame's rows with what they usually show.

A profile [rows, strips] holds the means of short strips along each row, in the template's place.
"""

import math

import numpy as np

from ...array_types import Image, OutImage, OutVector, Pixels, Vector
from ...numba_tools.kernels import kernel

STRIP = 8  # pixels
WINDOW = 3  # rows on either side of an edge


@kernel
def take_profile(image: Pixels, dy: int, starts: Vector, usual: Image, out: OutImage) -> None:
    """Row y is the image's y + dy. What is out of view, as a negative start says, is as usual."""
    columns = np.maximum(starts, 0).astype(np.uint64)
    for y in range(len(out)):
        target = out[y]
        if not 0 <= y + dy < len(image):
            target[:] = usual[y]
            continue
        row = image[y + dy]
        for k in range(len(columns)):
            total = np.float32(0)
            for x in range(STRIP):
                total += np.float32(row[columns[k] + np.uint64(x)])
            target[k] = total / np.float32(STRIP) if starts[k] >= 0 else usual[y, k]


@kernel
def row_changes(
    profile: Image, usual: Image, glaring: float, rises: OutVector, steps: OutVector
) -> None:
    """How much brighter than usual each row is, and how that steps from above it to below it.

    The row itself is left out of its step, since light can begin anywhere along it. A step must
    hold for every row of its windows, unless one is `glaring`: some programs leave lone rows empty.
    """
    rows, strips = profile.shape
    for y in range(rows):
        now, before, total = profile[y], usual[y], np.float32(0)
        for k in range(strips):
            total += now[k] - before[k]
        rises[y] = total / strips
    for y in range(rows):
        above, below = min(WINDOW, y), min(WINDOW, rows - 1 - y)
        steps[y] = 0
        if not above or not below:
            continue
        upper = lower = np.float32(0)
        upper_low = upper_high = rises[y - 1]
        lower_low = lower_high = rises[y + 1]
        for n in range(above):
            rise = rises[y - 1 - n]
            upper, upper_low, upper_high = upper + rise, min(upper_low, rise), max(upper_high, rise)
        for n in range(below):
            rise = rises[y + 1 + n]
            lower, lower_low, lower_high = lower + rise, min(lower_low, rise), max(lower_high, rise)
        step = lower / below - upper / above
        if max(upper_high, lower_high) < glaring:
            gap = max(lower_low - upper_high, upper_low - lower_high)
            step = math.copysign(min(abs(step), max(3 * gap, glaring / 8)), step)
        steps[y] = step * math.sqrt(2 * above * below / (WINDOW * (above + below)))  # for its noise


@kernel
def sizes(values: Vector, weights: Vector, most: float) -> tuple[float, float]:
    """The largest absolute value, and the weighted mean of them all, each cut off at `most`."""
    largest = total = count = np.float32(0)
    for n in range(len(values)):
        size = abs(values[n])
        largest = max(largest, size)
        total += weights[n] * min(size, np.float32(most))
        count += weights[n]
    return float(largest), float(total / count) if count else math.nan


@kernel
def follow(usual: OutImage, profile: Image, rates: Vector) -> None:
    for y in range(len(usual)):
        old, new, rate = usual[y], profile[y], rates[y]
        for k in range(len(old)):
            old[k] += rate * (new[k] - old[k])
