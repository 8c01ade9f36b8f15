"""Voxels found by hashing, so that time and memory follow the points and not their extent."""

import numpy as np

from ..array_types import Image, Indices, OutImage, OutIndices, OutPairs, Pairs
from ..numba_tools.kernels import kernel, portable

REACH = 2.0**60  # voxels from the origin


@portable
def slot_of(x: int, y: int, z: int, mask: int) -> int:
    mixed = x * 0x1E3779B97F4A7C15 + y * 0x42B2AE3D27D4EB4F + z * 0x165667B19E3779F9
    return (mixed >> 32) & mask


@portable
def table_mask(entries: int) -> int:
    size = 16
    while 2 * size < 3 * entries:
        size *= 2
    return size - 1


@kernel
def assign_voxels(points: Image, size: float, owners: OutIndices, keys: OutPairs) -> int:
    """Number the voxels as they first occur, and return their count. NaN and infinity own -1."""
    mask = table_mask(len(points))
    table = np.zeros(mask + 1, np.int32)  # a voxel's number + 1
    count = 0
    for i in range(len(points)):
        u, v, w = points[i, 0] / size, points[i, 1] / size, points[i, 2] / size
        if not abs(u) + abs(v) + abs(w) < REACH:
            owners[i] = -1
            continue
        x, y, z = int(np.floor(u)), int(np.floor(v)), int(np.floor(w))
        slot = slot_of(x, y, z, mask)
        while True:
            owner = table[slot] - 1
            if owner < 0:
                owner, keys[count, 0], keys[count, 1], keys[count, 2] = count, x, y, z
                count += 1
                table[slot] = count
                break
            if (keys[owner, 0] == x) & (keys[owner, 1] == y) & (keys[owner, 2] == z):
                break
            slot = (slot + 1) & mask
        owners[i] = owner
    return count


@kernel
def average_voxels(points: Image, owners: Indices, centroids: OutImage, counts: OutIndices) -> None:
    sums = np.zeros((len(counts), 3))
    for i in range(len(points)):
        owner = owners[i]
        if owner >= 0:
            counts[owner] += 1
            for axis in range(3):
                sums[owner, axis] += points[i, axis]
    for owner in range(len(counts)):
        share = 1 / counts[owner]
        for axis in range(3):
            centroids[owner, axis] = sums[owner, axis] * share


@kernel
def touching_voxels(keys: Pairs, pairs: OutPairs) -> int:
    """List each two voxels that share a face, an edge or a corner, once. Returns the count."""
    mask = table_mask(8 * len(keys))  # most look-ups miss, and a miss ends at an empty slot
    table = np.zeros(mask + 1, np.int32)
    for a in range(len(keys)):
        slot = slot_of(keys[a, 0], keys[a, 1], keys[a, 2], mask)
        while table[slot]:
            slot = (slot + 1) & mask
        table[slot] = a + 1
    count = 0
    for a in range(len(keys)):
        for n in range(14, 27):
            x, y, z = keys[a, 0] + n // 9 - 1, keys[a, 1] + n // 3 % 3 - 1, keys[a, 2] + n % 3 - 1
            slot = slot_of(x, y, z, mask)
            while table[slot]:
                b = table[slot] - 1
                if (keys[b, 0] == x) & (keys[b, 1] == y) & (keys[b, 2] == z):
                    pairs[count, 0], pairs[count, 1] = a, b
                    count += 1
                    break
                slot = (slot + 1) & mask
    return count
