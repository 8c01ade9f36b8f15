"""The voxel grid on a GPU, with the CPU's numbering whatever order the threads run in.

Only `_claim_slots` and `_add_up` have threads that write to the same place, and they use atomics.
Every other array is written once in one launch, and read only by later launches.
"""

import math
from typing import Annotated, Any

import numba
import numpy as np
from numba import cuda
from numpy.typing import NDArray

from ..array_types import Floats, Image, Indices, Ints, OutImage, OutIndices, OutPairs, Pairs
from ..numba_tools.cuda import cuda_kernel
from .voxel_kernels import REACH, slot_of, table_mask

Sums = Annotated[NDArray[np.float64], numba.types.Array(numba.float64, 2, "C")]
_NONE = -1
_RUN = 32  # points that one thread numbers


def assign(points: Floats, size: float) -> tuple[Ints, Ints]:
    """Each point's voxel, and each voxel's place on the grid. There must be a point."""
    owners, places, count = _assign(cuda.to_device(points), size)
    return owners.copy_to_host(), places.copy_to_host()[:count]


def average(points: Floats, size: float) -> tuple[Floats, Ints, Ints]:
    """The fields of `Voxels`. There must be a point."""
    there = cuda.to_device(points)
    owners, places, count = _assign(there, size)
    sums = cuda.device_array((len(places), 3), np.float64)
    counts = cuda.device_array(len(places), np.int64)
    centroids = cuda.device_array((len(places), 3), np.float32)
    _clear.over(count)(count, sums, counts)
    _add_up.over(len(points))(there, owners, sums, counts)
    _divide.over(count)(count, sums, counts, centroids)
    return centroids.copy_to_host()[:count], counts.copy_to_host()[:count], owners.copy_to_host()


def _assign(points: Any, size: float) -> tuple[Any, Any, int]:
    """The owners and the places stay on the device. With no voxel, `places` has a spare row."""
    total = len(points)
    runs = -(-total // _RUN)
    keys, slots = cuda.device_array((total, 3), np.int64), cuda.device_array(total, np.int64)
    table, numbers = (cuda.device_array(table_mask(total) + 1, np.int64) for _ in range(2))
    firsts = cuda.device_array(runs, np.int64)
    _locate.over(total)(points, np.float32(size), keys, slots, table)  # type: ignore[arg-type]
    _claim_slots.over(total)(keys, slots, table)
    _count_firsts.over(runs)(slots, table, firsts)
    # The host needs the last of these sums anyway, to size the results.
    starts = np.concatenate([[0], firsts.copy_to_host().cumsum()])
    count = int(starts[-1])
    places = cuda.device_array((max(count, 1), 3), np.int64)
    _number_firsts.over(runs)(keys, slots, table, cuda.to_device(starts), numbers, places)
    _slots_to_owners.over(total)(numbers, slots)
    return slots, places, count


@cuda_kernel
def _locate(
    points: Image, size: float, keys: OutPairs, slots: OutIndices, table: OutIndices
) -> None:
    """Empty the table, and give each finite point its place on the grid and a slot to try first."""
    for slot in range(cuda.grid(1), len(table), cuda.gridsize(1)):
        table[slot] = _NONE
    for i in range(cuda.grid(1), len(points), cuda.gridsize(1)):
        u, v, w = points[i, 0] / size, points[i, 1] / size, points[i, 2] / size
        if abs(u) + abs(v) + abs(w) < REACH:
            x, y, z = int(math.floor(u)), int(math.floor(v)), int(math.floor(w))  # noqa: RUF046
            keys[i, 0], keys[i, 1], keys[i, 2] = x, y, z
            slots[i] = slot_of(x, y, z, len(table) - 1)
        else:
            slots[i] = _NONE


@cuda_kernel
def _claim_slots(keys: Pairs, slots: OutIndices, table: OutIndices) -> None:
    """Leave each voxel one slot, which holds its first point, and tell each point that slot.

    A claimed slot only ever holds points of one voxel, so any holder that a thread sees will do
    for the comparison, and all points of a voxel pass the same slots. No thread waits for another.
    """
    for i in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        slot = slots[i]
        while slot != _NONE:
            holder = cuda.atomic.cas(table, slot, _NONE, i)
            if holder == _NONE or (
                keys[holder, 0] == keys[i, 0]
                and keys[holder, 1] == keys[i, 1]
                and keys[holder, 2] == keys[i, 2]
            ):
                if i < holder:
                    cuda.atomic.min(table, slot, i)
                break
            slot = (slot + 1) & (len(table) - 1)
        slots[i] = slot


@cuda_kernel
def _count_firsts(slots: Indices, table: Indices, firsts: OutIndices) -> None:
    for run in range(cuda.grid(1), len(firsts), cuda.gridsize(1)):
        count = 0
        for i in range(run * _RUN, min((run + 1) * _RUN, len(slots))):
            if slots[i] != _NONE and table[slots[i]] == i:
                count += 1
        firsts[run] = count


@cuda_kernel
def _number_firsts(
    keys: Pairs,
    slots: Indices,
    table: Indices,
    starts: Indices,
    numbers: OutIndices,
    places: OutPairs,
) -> None:
    for run in range(cuda.grid(1), len(starts) - 1, cuda.gridsize(1)):
        number = starts[run]
        for i in range(run * _RUN, min((run + 1) * _RUN, len(slots))):
            if slots[i] != _NONE and table[slots[i]] == i:
                numbers[slots[i]] = number
                for axis in range(3):
                    places[number, axis] = keys[i, axis]
                number += 1


@cuda_kernel
def _slots_to_owners(numbers: Indices, slots: OutIndices) -> None:
    for i in range(cuda.grid(1), len(slots), cuda.gridsize(1)):
        if slots[i] != _NONE:
            slots[i] = numbers[slots[i]]


@cuda_kernel
def _clear(count: int, sums: Sums, counts: OutIndices) -> None:
    for owner in range(cuda.grid(1), count, cuda.gridsize(1)):
        counts[owner] = 0
        for axis in range(3):
            sums[owner, axis] = 0


@cuda_kernel
def _add_up(points: Image, owners: Indices, sums: Sums, counts: OutIndices) -> None:
    """In float64, where one voxel's sum is nearly always exact, and so the same in any order."""
    for i in range(cuda.grid(1), len(points), cuda.gridsize(1)):
        owner = owners[i]
        if owner != _NONE:
            cuda.atomic.add(counts, owner, 1)
            for axis in range(3):
                cuda.atomic.add(sums, (owner, axis), points[i, axis])


@cuda_kernel
def _divide(count: int, sums: Sums, counts: Indices, centroids: OutImage) -> None:
    for owner in range(cuda.grid(1), count, cuda.gridsize(1)):
        share = 1 / counts[owner]
        for axis in range(3):
            centroids[owner, axis] = sums[owner, axis] * share
