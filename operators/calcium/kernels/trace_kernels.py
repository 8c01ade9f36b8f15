"""One step in time for many traces, each with its own row of state."""

import math

import numpy as np

from ...array_types import Floats, OutImage, OutStack, Vector
from ...numba_tools.kernels import kernel, portable

NOISE_FIELDS = 3
"""A row of state begins with: samples seen, the last one, and the standard deviation of noise."""
_NOISE_MEMORY = 600
_DEEP = 0.15  # of F
_LARGEST = 1e30  # a sum that overflowed must not reach the ring, which is searched by value


def with_rows(state: Floats, count: int) -> Floats:
    """The state, with empty rows added for new traces."""
    if count <= len(state):
        return state
    return np.concatenate([state, np.zeros((count - len(state), *state.shape[1:]), np.float32)])


@portable
def _track_noise(row: Floats, value: np.float32) -> None:
    seen, noise = row[0], row[2]
    if seen:
        # The mean absolute step of white noise is 1.128 of its deviation. Onsets are cut short.
        step = abs(value - row[1]) / 1.128
        row[2] += ((min(step, 3 * noise) if seen > 10 and noise else step) - noise) / seen
    row[0], row[1] = min(seen + 1, _NOISE_MEMORY), value


@portable
def _ranked(blocks: Floats, rank: int, start: np.float32) -> np.float32:
    """The block that has `rank` lower ones, in a pass for each between it and `start`."""
    value = start
    while True:
        lower = equal = 0
        under, over = np.float32(-np.inf), np.float32(np.inf)
        for other in blocks:
            lower += other < value
            equal += other == value
            under = max(under, other if other < value else under)
            over = min(over, other if other > value else over)
        if lower <= rank < lower + equal:
            return value
        value = under if lower > rank else over


@portable
def _follow_rest(blocks: Floats, noise: float, row: Floats) -> None:
    """The baseline is the median of the blocks in, or within noise of, the lowest fifth.

    A median, so that a spell below rest does not pull it down. It lags behind bleaching, so the
    mean of the latest quiet blocks takes its place where that is lower, deep dips left out.
    """
    row[9] = _ranked(blocks, len(blocks) // 5, row[9])
    quiet, limit = 0, np.float32(row[9] + 2.5 * noise)
    for value in blocks:
        quiet += value <= limit
    level = _ranked(blocks, quiet // 2, row[7])
    low, high = level - _DEEP * abs(level + row[8]), level + 2.5 * noise
    total, count = 0.0, 0
    for age in range(len(blocks) // 4):
        place = int(row[6]) - 1 - age
        value = blocks[place if place >= 0 else place + len(blocks)]
        if low <= value <= high:
            total, count = total + value, count + 1
    row[7] = min(level, np.float32(total / count)) if count > len(blocks) // 16 + 2 else level


@portable
def next_dff(
    value: np.float32, background: np.float32, guess: float, block: int, row: Floats, blocks: Floats
) -> float:
    """ΔF/F against the quiet level of the recent block means, which `blocks` holds in a ring.

    After the noise fields, the row holds the block's sum and length, the blocks in the ring,
    the next one's place, the baseline, the smoothed background, and the top of the lowest fifth.
    """
    if not abs(value + background) < math.inf:
        return math.nan
    if not row[0]:
        row[8] = background
        if abs(guess) < math.inf:
            row[5] = row[6] = len(blocks) // 8
            row[7] = guess
            for n in range(len(blocks)):
                blocks[n] = guess
    _track_noise(row, value)
    row[3] += value
    row[4] += 1
    row[8] += (background - row[8]) / (4 * block)
    if not row[5]:
        row[7] = row[3] / row[4]
    if row[4] == block:
        blocks[int(row[6])] = min(max(row[3] / block, -_LARGEST), _LARGEST)
        row[5], row[6] = min(row[5] + 1, len(blocks)), (int(row[6]) + 1) % len(blocks)
        row[3] = row[4] = 0
        if row[5] < 16 or not int(row[6]) % 3:  # it is the dearest step, and rest moves slowly
            _follow_rest(blocks[: int(row[5])], row[2] / math.sqrt(block), row)
    scale = max(abs(row[7] + row[8]), 3 * row[2])
    return float((value - row[7]) / scale) if scale else 0.0


@kernel
def step_dff(
    values: Vector, background: Vector, guess: Vector, block: int, state: OutImage, ring: OutImage
) -> Floats:
    dff = np.empty(len(values), np.float32)
    for k in range(len(values)):
        dff[k] = next_dff(values[k], background[k], guess[k], block, state[k], ring[k])
    return dff


@portable
def next_spikes(
    sample: np.float32, decay: float, penalty: float, shares: Floats, row: Floats, own: Floats
) -> tuple[float, float]:
    """Add a sample to a trace's pools. Returns its spike, and the last few weighted by `shares`.

    A pool is a stretch of pure decay: its first value, weight, length, and its decay over that
    length. After the noise fields, the row holds the number of pools.
    """
    top = int(row[3])
    if abs(sample) < math.inf:
        _track_noise(row, sample)
        value, weight = sample - penalty * row[2], 1.0
    elif top:  # a missing sample lets the decay run on
        value, weight = -1.0, 0.0
    else:
        return math.nan, math.nan
    if top == len(own):  # the older half can no longer change anything that is reported
        top //= 2
        for n in range(top):
            for field in range(4):
                own[n, field] = own[n + top, field]
    length, fall = 1.0, decay
    while top and (not weight or value < own[top - 1, 0] * own[top - 1, 3]):
        top -= 1
        before, weight_before, fall_before = own[top, 0], own[top, 1], own[top, 3]
        total = weight_before + fall_before * fall_before * weight
        value = (weight_before * before + fall_before * weight * value) / total
        weight, length, fall = total, length + own[top, 2], fall * fall_before
    own[top, 0], own[top, 1], own[top, 2] = value, weight, min(length, 1e6)
    own[top, 3] = fall if fall > 1e-15 else 0
    row[3] = top + 1
    age, newest, settled = -1, 0.0, 0.0
    for n in range(top, 0, -1):
        age += int(own[n, 2])
        if age >= len(shares):
            break
        spike = max(own[n, 0], 0) - max(own[n - 1, 0], 0) * own[n - 1, 3]
        newest, settled = newest if age else spike, settled + shares[age] * spike
    return newest, settled


@kernel
def step_oasis(
    values: Vector, decay: float, penalty: float, shares: Vector, state: OutImage, pools: OutStack
) -> Floats:
    spikes = np.empty((2, len(values)), np.float32)
    for k in range(len(values)):
        spikes[0, k], spikes[1, k] = next_spikes(
            values[k], decay, penalty, shares, state[k], pools[k]
        )
    return spikes
