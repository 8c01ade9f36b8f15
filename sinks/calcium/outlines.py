"""A cell's outline, for pictures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.25


def outline(patch: NDArray[Any], corner: NDArray[Any]) -> NDArray[np.float64]:
    """[N, 2]: the (y, x) of the longest contour at a quarter of the footprint's peak."""
    from skimage.measure import find_contours

    contours = find_contours(np.pad(patch, 1), LEVEL * patch.max())
    points: NDArray[np.float64] = max(contours, key=len, default=np.zeros((0, 2))) + corner - 1
    return points
