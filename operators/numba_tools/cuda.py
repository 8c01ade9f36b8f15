"""CUDA kernels that are compiled once, for the types in their annotations.

Import this only after `choose_device` has said "cuda". Every kernel strides over its work, so any
grid gives the right result, and the simulator can use a tiny one. All run on the default stream.
"""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec

from numba import cuda
from numba.cuda import config
from numpy.typing import DTypeLike, NDArray

from .kernels import signatures

P = ParamSpec("P")

THREADS = 4 if config.ENABLE_CUDASIM else 256
"""In a block. A power of two, and the length of shared arrays."""
MOST_THREADS = 4 if config.ENABLE_CUDASIM else 1024
_MOST_BLOCKS = 2 if config.ENABLE_CUDASIM else 2048

config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # a step for each of 400 traces is meant to be small


class cuda_kernel(Generic[P]):
    """A compiled GPU function, which has the annotations of a `kernel` and returns None.

    Its arrays must be contiguous, on the device, and of exactly those types: a launch checks none.
    """

    def __init__(self, function: Callable[P, None], threads: int = THREADS) -> None:
        self.function, self.threads = function, threads
        [self.signature] = signatures(function)
        # Without the bound, a large block may ask for more registers than there are.
        self._limits = {"launch_bounds": threads} if threads > THREADS else {}

    @functools.cached_property
    def compiled(self) -> Any:
        return cuda.jit(self.signature, cache=True, **self._limits)(self.function)

    def over(self, items: int) -> Callable[P, None]:
        """A launch with a thread for each item, as far as the grid goes."""
        return self.blocks(-(-items // self.threads))

    def blocks(self, count: int) -> Callable[P, None]:
        """A launch with a block for each item, as far as the grid goes."""
        launch: Callable[P, None] = self.compiled[min(max(count, 1), _MOST_BLOCKS), self.threads]
        return launch


def one_block_kernel(function: Callable[P, None]) -> cuda_kernel[P]:
    """For work that must all wait at `syncthreads`. Launch it with `blocks(1)`."""
    return cuda_kernel(function, MOST_THREADS)


@cuda.jit(device=True)  # type: ignore[untyped-decorator]
def block_sum(value: float, shared: NDArray[Any], out: NDArray[Any], place: int) -> None:
    """out[place] = the sum of every thread's value. All the block's threads must call it.

    Atomic adds would be shorter, but their order, and so the result, would vary from run to run.
    """
    thread, half = cuda.threadIdx.x, THREADS // 2
    shared[thread] = value
    while half:
        cuda.syncthreads()
        if thread < half:
            shared[thread] += shared[thread + half]
        half //= 2
    if thread == 0:
        out[place] = shared[0]
    cuda.syncthreads()


class Mirror:
    """An array on the GPU, and its twin in pinned memory. Both copies wait for earlier kernels."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.host: NDArray[Any] = cuda.pinned_array(shape, dtype)
        self.device: Any = cuda.device_array(shape, dtype)

    def push(self) -> Any:
        self.device.copy_to_device(self.host)
        return self.device

    def pull(self) -> NDArray[Any]:
        self.device.copy_to_host(self.host)
        return self.host
