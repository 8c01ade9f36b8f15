"""Names for arrays. In a kernel's signature, all but the first two say what Numba compiles for.

Those are contiguous, and read-only unless they begin with `Out`.
"""

from typing import Annotated, Any

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]


def _array(dtype: Any, dimensions: int, readonly: bool) -> Any:
    return numba.types.Array(dtype, dimensions, "C", readonly=readonly)


Vector = Annotated[Floats, _array(numba.float32, 1, True)]
Image = Annotated[Floats, _array(numba.float32, 2, True)]
Stack = Annotated[Floats, _array(numba.float32, 3, True)]
Counts = Annotated[NDArray[np.uint16], _array(numba.uint16, 2, True)]
Pixels = Annotated[NDArray[Any], _array(numba.uint16, 2, True), _array(numba.float32, 2, True)]
"""An image as most cameras give it, or of floats. The kernel is compiled for both."""
Indices = Annotated[Ints, _array(numba.int64, 1, True)]
Pairs = Annotated[Ints, _array(numba.int64, 2, True)]
OutVector = Annotated[Floats, _array(numba.float32, 1, False)]
OutImage = Annotated[Floats, _array(numba.float32, 2, False)]
OutStack = Annotated[Floats, _array(numba.float32, 3, False)]
OutIndices = Annotated[Ints, _array(numba.int64, 1, False)]
OutPairs = Annotated[Ints, _array(numba.int64, 2, False)]
Mask = Annotated[NDArray[np.bool_], _array(numba.boolean, 1, True)]
OutMask = Annotated[NDArray[np.bool_], _array(numba.boolean, 1, False)]
