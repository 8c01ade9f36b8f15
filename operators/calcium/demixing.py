"""The least-squares problem that turns one frame into an amount for each footprint."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ..kernels import Floats, Ints
from .background import Background
from .background_kernels import gather_knots, tents
from .patches import descend, knot_overlaps, knot_sums, overlaps, project


@dataclass(frozen=True, eq=False)
class Demixing:
    """Everything about the problem that does not depend on the frame.

    The unknowns are the footprints' amounts and then the background's knots, all measured from
    the resting image.
    """

    corners: Ints
    patches: Floats
    texture: Floats
    spacing: int
    at_rest: Floats
    """The resting image's inner product with each unknown's shape."""
    starts: Ints
    columns: Ints
    gram: Floats
    diagonal: Floats
    tolerance: float

    @classmethod
    def of(cls, corners: Ints, patches: Floats, background: Background, tolerance: float) -> Self:
        resting, texture, spacing = background.resting, background.texture, background.spacing
        count = len(patches)
        down, across = (tents(side, spacing) for side in resting.shape)
        cell, knot, shared = knot_overlaps(corners, patches, texture, down, across)
        first, second, common = _knots_with_knots(texture, down, across)
        one, other, overlap = overlaps(corners, patches)
        rows = np.concatenate([one, cell, first + count])
        columns = np.concatenate([other, knot + count, second + count])
        values = np.concatenate([overlap, shared, common])
        size = count + len(down) * len(across)
        own = rows == columns
        diagonal = np.zeros(size, np.float32)
        diagonal[rows[own]] = values[own]
        pairs = np.stack([rows[~own], columns[~own]])
        gram = sparse.csr_array(
            (np.tile(values[~own], 2), np.hstack([pairs, pairs[::-1]])), (size, size)
        )
        return cls(
            corners,
            patches,
            texture.copy(),
            spacing,
            _inner_products(resting, corners, patches, texture, spacing),
            gram.indptr.astype(np.int64),
            gram.indices.astype(np.int64),
            gram.data,
            diagonal,
            tolerance,
        )

    def solve(self, image: Floats) -> Floats:
        targets = _inner_products(image, self.corners, self.patches, self.texture, self.spacing)
        targets -= self.at_rest
        gram = self.starts, self.columns, self.gram, self.diagonal
        return descend(*gram, targets, len(self.patches), self.tolerance)

    def background_under(self, solution: Floats) -> Floats:
        """The fitted background's departure from rest, averaged over each footprint."""
        count = len(self.patches)
        return (
            knot_sums(self.starts, self.columns, self.gram, solution, count) / self.diagonal[:count]
        )


def _inner_products(
    image: Floats, corners: Ints, patches: Floats, texture: Floats, spacing: int
) -> Floats:
    down, across = tents(image.shape[0], spacing), tents(image.shape[1], spacing)
    knots = gather_knots(image, texture, down, across)
    return np.concatenate([project(image, corners, patches), knots.ravel()])


def _knots_with_knots(texture: Floats, down: Floats, across: Floats) -> tuple[Ints, Ints, Floats]:
    """Each knot's inner product with itself and its neighbours, every pair once."""
    products = [np.vstack([axis * axis, axis[1:] * axis[:-1]]) for axis in (down, across)]
    sums = gather_knots(texture, texture, *products)
    height, width = len(down), len(across)
    number = np.arange(height * width).reshape(height, width)
    kinds = [
        (number, number, sums[:height, :width]),
        (number[:, 1:], number[:, :-1], sums[:height, width:]),
        (number[1:], number[:-1], sums[height:, :width]),
        (number[1:, 1:], number[:-1, :-1], sums[height:, width:]),
        (number[1:, :-1], number[:-1, 1:], sums[height:, width:]),
    ]
    rows, columns, values = (np.concatenate(part, axis=None) for part in zip(*kinds, strict=True))
    return rows, columns, values
