"""The kernels that compare each frame's rows with what they usually show.

A profile [rows, strips] holds the means of short strips along each row, in the template's place.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats, Image, OutImage, Pixels, Vector
from ...numba_tools.kernels import helper, kernel

STRIP = 8  # pixels
WINDOW = 3  # rows on either side of an edge


@helper
def _strip_means(row: Floats, columns: NDArray[np.uint64], out: Floats) -> None:
    if row.itemsize == 2:  # counts add up three times as fast as whole numbers
        for k in range(len(columns)):
            count = np.uint32(0)
            for x in range(STRIP):
                count = np.uint32(count + np.uint32(row[columns[k] + np.uint64(x)]))
            out[k] = np.float32(np.int32(count)) / np.float32(STRIP)
    else:
        for k in range(len(columns)):
            total = np.float32(0)
            for x in range(STRIP):
                total += np.float32(row[columns[k] + np.uint64(x)])
            out[k] = total / np.float32(STRIP)


@kernel
def take_profile(image: Pixels, dy: int, dx: int, starts: Vector, usual: Image) -> Floats:
    """Of an image that has moved by (dy, dx). What is out of view is as usual."""
    out, last = np.empty(usual.shape, np.float32), image.shape[1] - STRIP
    columns = np.empty(len(starts), np.uint64)
    before = after = 0
    for k in range(len(starts)):
        column = int(starts[k]) + dx
        before, after = before + (column < 0), after + (column > last)
        columns[k] = min(max(column, 0), last)
    for y in range(len(out)):
        is_seen = 0 <= y + dy < len(image)
        if is_seen:
            _strip_means(image[y + dy], columns, out[y])
        for k in range(before if is_seen else len(starts)):
            out[y, k] = usual[y, k]
        for k in range(len(starts) - after, len(starts)):
            out[y, k] = usual[y, k]
    return out


@kernel
def row_changes(
    profile: Image, usual: Image, first: int, last: int, glaring: float, out: OutImage
) -> tuple[float, float, float]:
    """For the rows in view, how much brighter than usual each is, and how that steps from above
    it to below it. Returns the largest rise and step, and the most that a thin line stands out.

    The row itself is left out of its step, since light can begin anywhere along it. A step must
    hold for every row of its windows, unless one is `glaring`: some programs leave lone rows empty.
    """
    rises, steps, strips = out[0], out[1], profile.shape[1]
    rises[:], steps[:] = 0, 0
    most_rise = most_step = most_line = np.float32(0)
    for y in range(np.uint64(first), np.uint64(last)):
        total = np.float32(0)
        for k in range(np.uint64(strips)):
            total += profile[y, k] - usual[y, k]
        rises[y] = total / np.float32(strips)
        most_rise = max(most_rise, abs(rises[y]))
    for y in range(first + 1, last - 1):
        above, below = min(WINDOW, y - first), min(WINDOW, last - 1 - y)
        upper = lower = np.float32(0)
        upper_low = upper_high = rises[y - 1]
        lower_low = lower_high = rises[y + 1]
        for n in range(above):
            rise = rises[np.uint64(y - 1 - n)]
            upper, upper_low, upper_high = upper + rise, min(upper_low, rise), max(upper_high, rise)
        for n in range(below):
            rise = rises[np.uint64(y + 1 + n)]
            lower, lower_low, lower_high = lower + rise, min(lower_low, rise), max(lower_high, rise)
        step = lower / np.float32(below) - upper / np.float32(above)
        if max(upper_high, lower_high) < glaring:
            gap = max(lower_low - upper_high, upper_low - lower_high)
            size = min(abs(step), max(np.float32(3) * gap, glaring / np.float32(8)))
            step = np.float32(math.copysign(size, step))
        if min(above, below) < WINDOW:  # for its noise
            step *= np.float32(math.sqrt(2 * above * below / (WINDOW * (above + below))))
        else:
            most_line = max(most_line, rises[y] - max(rises[y - WINDOW], rises[y + WINDOW]))
        steps[y], most_step = step, max(most_step, abs(step))
    return float(most_rise), float(most_step), float(most_line)


@kernel
def follow(
    usual: OutImage, profile: Image, rates: Vector, changes: Image, rise: float, step: float
) -> tuple[float, float]:
    """Move each row of the usual profile towards this one, at its rate.

    Returns the mean size of `changes`, cut off at `rise` and `step`, in the rows whose rate is
    neither 0 nor 1.
    """
    rises = steps = count = np.float32(0)
    for y in range(np.uint64(len(usual))):
        rate = rates[y]
        for k in range(np.uint64(usual.shape[1])):
            usual[y, k] += rate * (profile[y, k] - usual[y, k])
        if 0 < rate < 1:
            rises += min(abs(changes[0, y]), rise)
            steps += min(abs(changes[1, y]), step)
            count += np.float32(1)
    return float(rises / count), float(steps / count)


@helper
def _share_missing(line: Floats, value: float) -> float:
    """1 if a line holds nothing but `value`, and else the share of it that is not finite."""
    same = missing = 0
    for pixel in line:
        same += pixel == value
        missing += not abs(pixel) < math.inf
    return 1.0 if same + missing == len(line) else missing / len(line)


@kernel
def inside_border(image: Pixels, value: float) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of what a border of `value`, or of NaN, leaves.

    One of NaN may be ragged, as the correction of bending leaves it, but is more than a speck.
    """
    top, bottom, left, right = 0, image.shape[0], 0, image.shape[1]
    least = 0.25
    while top < bottom and left < right:
        shares = (
            _share_missing(image[top, left:right], value),
            _share_missing(image[bottom - 1, left:right], value),
            _share_missing(image[top:bottom, left], value),
            _share_missing(image[top:bottom, right - 1], value),
        )
        most, least = max(shares) if max(shares) >= least else 0.0, 0.0
        if not most:
            break
        top, bottom = top + (shares[0] == most), bottom - (shares[1] == most)
        left, right = left + (shares[2] == most), right - (shares[3] == most)
    return top, bottom, left, right
