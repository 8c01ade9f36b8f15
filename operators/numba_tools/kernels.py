"""Numba kernels that are compiled once, for the types in their annotations.

Left to itself, Numba compiles again when a read-only array follows a writable one, which would
stall a live run on the first frame that comes over an edge.
"""

import contextlib
import functools
import itertools
import logging
import os
import sys
import typing
from collections.abc import Callable
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numba
from numba.extending import register_jitable

P = ParamSpec("P")
R = TypeVar("R")

_SCALARS = {int: numba.int64, float: numba.float32, bool: numba.boolean}
# Sums may be reordered, so that they vectorise. Comparisons with NaN still hold, but isfinite()
# is optimised away: test `abs(x) < math.inf` instead.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def signatures(function: Callable[..., Any]) -> list[tuple[Any, ...]]:
    """Numba's types for the function's annotations, in every way that they can be combined."""
    hints = typing.get_type_hints(function, include_extras=True)
    del hints["return"]
    kinds = [[_SCALARS[hint]] if hint in _SCALARS else hint.__metadata__ for hint in hints.values()]
    return list(itertools.product(*kinds))


@functools.cache
def _explain_the_wait() -> None:
    """Of a run's processes, only the first to compile speaks: it locks this file until it ends."""
    if sys.platform != "win32":
        import fcntl

        with contextlib.suppress(OSError):  # where nothing can be locked, each speaks
            try:
                fcntl.flock(os.open(__file__, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
    logging.getLogger("ranvier").warning(
        "Compiling kernels, which can take a minute. Later runs load them from disk."
    )


class kernel(Generic[P, R]):
    """A compiled CPU function. Its arguments are float32, int, bool or those of `array_types`."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function

    @functools.cached_property
    def compiled(self) -> Callable[P, R]:
        compile_for = numba.njit(signatures(self._function), cache=True, nogil=True, **_OPTIONS)
        dispatcher = compile_for(self._function)
        if dispatcher.stats.cache_misses:
            _explain_the_wait()
        compiled: Callable[P, R] = dispatcher
        return compiled

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.compiled(*arguments, **named)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function that kernels of the same file call."""
    compiled: Callable[P, R] = numba.njit(**_OPTIONS)(function)
    return compiled


def portable(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function that CPU and CUDA kernels both call. From Python, it stays plain."""
    register_jitable(**_OPTIONS)(function)
    return function


def compile_kernels(*sources: ModuleType | kernel[..., Any]) -> None:
    """Compile or load these kernels, and all of these modules', now. For a node's `setup()`."""
    for source in sources:
        for member in vars(source).values() if isinstance(source, ModuleType) else [source]:
            if hasattr(type(member), "compiled"):  # a CPU's or a GPU's
                _ = member.compiled
