"""How well two label images agree."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Matches:
    """Counts of objects. Add those of several images to pool them."""

    matched: int = 0
    true: int = 0
    found: int = 0

    def __add__(self, other: Self) -> "Matches":
        return Matches(
            self.matched + other.matched, self.true + other.true, self.found + other.found
        )

    @property
    def f1(self) -> float:
        """From 0 to 1. It is 1 if there was nothing to find, and nothing was found."""
        return 2 * self.matched / (self.true + self.found) if self.true + self.found else 1.0


def match_objects(truth: NDArray[Any], found: NDArray[Any]) -> Matches:
    """A pair matches if its intersection is over half its union, so no object matches twice."""
    true_names, true_areas = np.unique(truth[truth > 0], return_counts=True)
    found_names, found_areas = np.unique(found[found > 0], return_counts=True)
    both = (truth > 0) & (found > 0)
    rows, columns = true_names.searchsorted(truth[both]), found_names.searchsorted(found[both])
    pairs, shared = np.unique(rows * len(found_names) + columns, return_counts=True)
    rows, columns = np.divmod(pairs, max(len(found_names), 1))
    union = true_areas[rows] + found_areas[columns] - shared
    return Matches(int((2 * shared > union).sum()), len(true_names), len(found_names))
