"""How the noise of a frame's pixels grows with their brightness."""

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats, Image, Indices, OutImage, Stack
from ...numba_tools.kernels import kernel

BLOCK = 4
"""The side of the squares in which noise is measured. Activity hardly varies within one."""


@kernel
def block_cumulants(band: Image, seen: int, mean: OutImage) -> Floats:
    """Compare a band of rows with its `mean` over `seen` earlier frames, and add it to that mean.

    Returns [4, rows, columns]: each block's earlier mean, and the mean, the variance and the
    third cumulant of its pixels' departures from theirs.
    """
    width, n = band.shape[1], np.float32(BLOCK * BLOCK)
    out = np.empty((4, len(band) // BLOCK, width // BLOCK), np.float32)
    sums, rate = np.empty((4, width), np.float32), np.float32(1 / (seen + 1))
    levels, firsts, seconds, thirds = sums[0], sums[1], sums[2], sums[3]
    for i in range(out.shape[1]):
        sums[:] = 0
        for y in range(BLOCK * i, BLOCK * i + BLOCK):
            row, usual = band[y], mean[y]
            for x in range(width):
                departure = row[x] - usual[x]
                levels[x] += usual[x]
                firsts[x] += departure
                seconds[x] += departure * departure
                thirds[x] += departure * departure * departure
                usual[x] += rate * departure
        for j in range(out.shape[2]):
            level = first = second = third = np.float32(0)
            for k in range(BLOCK):
                at = np.uint64(BLOCK * j + k)
                level, first = level + levels[at], first + firsts[at]
                second, third = second + seconds[at], third + thirds[at]
            change = first / n
            third -= change * (np.float32(3) * second - np.float32(2) * first * change)
            out[0, i, j], out[1, i, j] = level / n, change
            out[2, i, j] = (second - first * change) / (n - np.float32(1))
            out[3, i, j] = third * (n / ((n - np.float32(1)) * (n - np.float32(2))))
    return out


@kernel
def fit_cumulants(
    blocks: Stack, box: Indices, seen: int, origin: float, variance: OutImage
) -> NDArray[np.float64]:
    """Lines through one frame's variances and third cumulants against brightness above `origin`.

    `box` is the top, bottom, left and right of the blocks that count. `variance` is each one's
    mean over `seen` earlier frames, to which this one is added. For each line it returns a and b,
    such that it meets zero at b / a, and both are sums that can be added over frames. Then come the
    blocks' mean brightness and variance, a level that the darkest is surely below, and the number
    that a must be divided by to give the slope. All are NaN if too few blocks are still.
    """
    top, bottom, left, right = box[0], box[1], box[2], box[3]
    typical = np.float32(np.inf)
    for _ in range(4):  # a mean that a few very active blocks do not sway
        total = np.float32(0)
        for i in range(top, bottom):
            for value in variance[i, left:right]:
                total += min(value, np.float32(2) * typical)
        typical = total / np.float32(max((bottom - top) * (right - left), 1))
    w = z = m = v = k = zm = zv = zk = count = level = noise = 0.0
    darkest = np.inf
    # A block with no noise was filled in or is saturated, and motion mixes it into those nearby.
    is_spoilt = np.zeros(variance.shape, np.bool_)
    for i in range(variance.shape[0]):
        for j in range(variance.shape[1]):
            if not variance[i, j] > np.float32(1e-3) * typical:
                is_spoilt[max(i - 2, 0) : i + 3, max(j - 2, 0) : j + 3] = True
    for i in range(top, bottom):
        for j in range(left, right):
            usual, change = variance[i, j], blocks[1, i, j]
            if not is_spoilt[i, j] and np.float32(2) * change * change < usual:  # and not active
                # The earlier mean sorts the blocks, since this frame's errs with its cumulants.
                earlier = blocks[0, i, j] - origin
                ratio = typical / (usual + np.float32(0.25) * typical)
                weight = ratio * ratio * ratio
                now, second, third = earlier + change, blocks[2, i, j], blocks[3, i, j]
                w, z, m = w + weight, z + weight * earlier, m + weight * now
                v, k, weight = v + weight * second, k + weight * third, weight * earlier
                zm, zv, zk = zm + weight * now, zv + weight * second, zk + weight * third
                count, level, noise = count + 1, level + now, noise + second
                darkest = min(darkest, earlier + np.sqrt(usual / np.float32(seen)))
    rate = np.float32(1 / (seen + 1))
    for i in range(variance.shape[0]):
        for j in range(variance.shape[1]):
            # With its changes counted in, a block that is often active has little weight.
            unrest = blocks[2, i, j] + np.float32(4) * blocks[1, i, j] ** 2
            variance[i, j] += rate * (unrest - variance[i, j])
    out = np.full(8, np.nan, np.float64)
    if count >= 8:
        spread = zm - z * m / w
        out[0], out[2] = zv - z * v / w, zk - z * k / w
        out[1], out[3] = (out[0] * m - v * spread) / w, (out[2] * m - k * spread) / w
        out[4], out[5], out[6] = level / count, noise / count, darkest
        out[7] = spread
    return out
