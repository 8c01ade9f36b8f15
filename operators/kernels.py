"""Numba kernels that are compiled once, for the types in their annotations.

Left to itself, Numba compiles again when a read-only array follows a writable one, which would
stall a live run on the first frame that comes over an edge.
"""

import functools
import typing
from collections.abc import Callable
from types import ModuleType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

P = ParamSpec("P")
R = TypeVar("R")

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


def _array(dtype: Any, dimensions: int, readonly: bool) -> Any:
    return numba.types.Array(dtype, dimensions, "C", readonly=readonly)


Vector = Annotated[Floats, _array(numba.float32, 1, True)]
Image = Annotated[Floats, _array(numba.float32, 2, True)]
Stack = Annotated[Floats, _array(numba.float32, 3, True)]
Indices = Annotated[Ints, _array(numba.int64, 1, True)]
Pairs = Annotated[Ints, _array(numba.int64, 2, True)]
OutVector = Annotated[Floats, _array(numba.float32, 1, False)]
OutImage = Annotated[Floats, _array(numba.float32, 2, False)]
OutStack = Annotated[Floats, _array(numba.float32, 3, False)]
OutIndices = Annotated[Ints, _array(numba.int64, 1, False)]
OutPairs = Annotated[Ints, _array(numba.int64, 2, False)]
Mask = Annotated[NDArray[np.bool_], _array(numba.boolean, 1, True)]
OutMask = Annotated[NDArray[np.bool_], _array(numba.boolean, 1, False)]

_SCALARS = {int: numba.int64, float: numba.float32, bool: numba.boolean}
# Sums may be reordered, so that they vectorise. Comparisons with NaN still hold, but isfinite()
# is optimised away: test `abs(x) < math.inf` instead.
_OPTIONS = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "nogil": True}


class kernel(Generic[P, R]):
    """Decorates a function whose arguments are float32, int, bool or the arrays named above."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function

    @functools.cached_property
    def compiled(self) -> Callable[P, R]:
        hints = typing.get_type_hints(self._function, include_extras=True)
        del hints["return"]
        signature = tuple(_SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values())
        compiled: Callable[P, R] = numba.njit(signature, cache=True, **_OPTIONS)(self._function)
        return compiled

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        return self.compiled(*arguments, **named)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Decorates a function that kernels of the same file call."""
    compiled: Callable[P, R] = numba.njit(**_OPTIONS)(function)
    return compiled


def compile_kernels(*modules: ModuleType) -> None:
    """Compile or load every kernel of these modules now. For a node's `setup()`."""
    for module in modules:
        for member in vars(module).values():
            if isinstance(member, kernel):
                _ = member.compiled
