"""Sharing one kernel's work on a large frame among threads. Kernels release the GIL."""

import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec

import numba

P = ParamSpec("P")

most: int = numba.config.NUMBA_NUM_THREADS
"""The engine sets that variable from a process's `threads`."""
_PIXELS_A_THREAD = 1 << 19  # with fewer, waking it costs what it saves


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "ranvier-kernel")


def share_out(
    count: int,
    pixels: int,
    work: Callable[Concatenate[int, int, P], None],
    *arguments: P.args,
    **named: P.kwargs,
) -> None:
    """Call `work(first, last, ...)` over ranges that cover `count` items of `pixels` in all.

    No item may depend on another, so that the result is the same with any number of threads.
    """
    parts = min(most, count, pixels // _PIXELS_A_THREAD)
    if parts < 2:
        return work(0, count, *arguments, **named)
    own, *others = itertools.pairwise(count * part // parts for part in range(parts + 1))
    pending = [_pool(most - 1).submit(work, *span, *arguments, **named) for span in others]
    work(*own, *arguments, **named)
    for future in pending:
        future.result()
