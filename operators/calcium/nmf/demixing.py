"""The least-squares problem that turns one frame into an amount for each footprint."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ...array_types import Floats, Ints
from ...numba_tools.threads import share_out
from ..kernels.background_kernels import gather_knots, surrounds, tents
from ..kernels.demix_kernels import descend, knot_products, project, weigh_squares
from ..kernels.patches import colour, knot_overlaps, overlaps
from .background import Background

_HOLD = 40  # tolerances, which make two or three standard deviations of a frame's noise


@dataclass(frozen=True, eq=False)
class Demixing:
    """Everything about the problem that does not depend on the frame.

    The unknowns are the footprints' amounts and then the background's knots, all measured from
    the resting image.
    """

    corners: Ints
    patches: Floats
    route: Ints
    texture: Floats
    squares: tuple[int, int]
    """Between the knots, down and across."""
    at_rest: Floats
    """The resting image's inner product with each unknown's shape."""
    starts: Ints
    columns: Ints
    gram: Floats
    diagonal: Floats
    order: Ints
    groups: Ints
    """Where each group starts in `order`. None in a group overlap, so a GPU steps them at once."""
    tolerance: float
    levels: Floats | None = None
    """[2, footprints]: the amount of each that the resting image has lately taken in, and the
    resting light around it. Like the next two, it is missing from old recordings."""
    offset: float = 0.0
    """The learner's first guess."""
    cell_diameter: float = 0.0
    one_photon: bool = False

    @classmethod
    def of(cls, corners: Ints, patches: Floats, background: Background, tolerance: float) -> Self:
        resting, texture, spacing = background.resting, background.texture, background.spacing
        count = len(patches)
        down, across = (tents(side, spacing) for side in resting.shape)
        cell, knot, shared = knot_overlaps(corners, patches, texture, down, across)
        first, second, common = _knots_with_knots(texture, down, across, background.stiffness)
        one, other, overlap = overlaps(corners, patches)
        rows = np.concatenate([one, cell, first + count])
        columns = np.concatenate([other, knot + count, second + count])
        values = np.concatenate([overlap, shared, common])
        size = count + len(down) * len(across)
        own = rows == columns
        diagonal = np.zeros(size, np.float32)
        diagonal[rows[own]] = values[own]
        pairs = np.stack([rows[~own], columns[~own]])
        gram = scipy.sparse.csr_array(
            (np.tile(values[~own], 2), np.hstack([pairs, pairs[::-1]])), (size, size)
        )
        gram.sort_indices()
        starts, neighbours = gram.indptr.astype(np.int64), gram.indices.astype(np.int64)
        colours = colour(starts, neighbours)
        problem = cls(
            corners,
            patches,
            _route(corners, patches),
            texture.copy(),
            (len(down) - 1, len(across) - 1),
            np.zeros(size, np.float32),
            starts,
            neighbours,
            gram.data,
            diagonal,
            np.argsort(colours, kind="stable"),
            np.concatenate([[0], np.bincount(colours).cumsum()]),
            tolerance,
            levels := np.zeros((2, count), np.float32),
            background.offset,
            background.cell_diameter,
            background.one_photon,
        )
        problem.at_rest[:] = problem._inner_products(resting)
        if background.lasting is not None:
            taken_in = problem.at_rest - problem._inner_products(background.lasting)
            levels[0] = descend(*problem.matrix, problem.order, taken_in, 0, 0, tolerance)[:count]
        levels[1] = surrounds(resting, corners, patches)
        return problem

    def solve(self, image: Floats) -> Floats:
        """An amount is negative only where it is so beyond the noise."""
        return self.solve_with_remainder(image)[0]

    def solve_with_remainder(self, image: Floats) -> tuple[Floats, Floats]:
        """Also gives each shape's inner product with what the others leave of the image."""
        targets = self._inner_products(image)
        targets -= self.at_rest
        count = len(self.patches)
        return descend(*self.matrix, self.order, targets, count, self.hold, self.tolerance), targets

    @property
    def hold(self) -> float:
        """As in `relaxed`. Held at zero, a cell that is plainly below rest would pull the neuropil
        down with it. That would hide a third of its dip, and teach the texture its shape."""
        return _HOLD * self.tolerance

    @property
    def matrix(self) -> tuple[Ints, Ints, Floats, Floats]:
        return self.starts, self.columns, self.gram, self.diagonal

    def _inner_products(self, image: Floats) -> Floats:
        count, products = len(self.patches), np.empty_like(self.diagonal)
        squares = np.empty((*self.squares, 4), np.float32)
        share_out(len(squares), image.size, weigh_squares, image, self.texture, squares)
        knot_products(squares, products[count:])
        shapes = self.route, self.corners, self.patches
        share_out(count, self.patches.size, project, image, *shapes, products)
        return products


def _route(corners: Ints, patches: Floats) -> Ints:
    is_used = np.asarray(patches.any(2))
    spans = is_used.argmax(1), patches.shape[1] - is_used[:, ::-1].argmax(1)
    return np.stack([np.arange(len(patches)), *spans], 1)[np.argsort(corners[:, 0])]


def _knots_with_knots(
    texture: Floats, down: Floats, across: Floats, stiffness: float
) -> tuple[Ints, Ints, Floats]:
    """Each knot's inner product with itself and its neighbours, every pair once.

    With them goes `stiffness` times the squared differences along the rows and columns.
    """
    products = [np.vstack([axis * axis, axis[1:] * axis[:-1]]) for axis in (down, across)]
    sums = gather_knots(texture, texture, *products)
    height, width = len(down), len(across)
    if stiffness:
        ties = [np.convolve(np.ones(count - 1), [1, 1]) for count in (height, width)]
        sums[:height, :width] += stiffness * np.add.outer(*ties)
        sums[:height, width:] -= stiffness
        sums[height:, :width] -= stiffness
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
