"""Following boxes from scan to scan."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import cKDTree

from ranvier.pipeline import Boxes, InputError, Tracks
from ranvier.pipeline.model.parameters import require_positive

from ..array_types import Ints

RATE = 10.0
MAX_DISTANCE = 2.0
MEMORY = 3
_SIZE_WEIGHT = 0.25
_FITTED = 6  # sightings
_CROWD = 5  # tracks needed before their median says how the sensor moves
_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("sightings", np.int64),
        ("misses", np.int64),
        ("unseen", np.float64),
        ("centre", np.float64, 3),
        ("velocity", np.float64, 3),
        ("size", np.float32, 3),
    ]
)


class BoxTracker:
    """Follows boxes across scans. Call it with each scan's in turn, for ids and velocities.

    It predicts each track at constant velocity, and finds the cheapest matching within
    `max_distance` metres. A track ends when it has been missing from more than `memory` scans in a
    row. `rate`, in scans a second, times the scans that carry no time or one that does not rise.
    """

    def __init__(
        self, *, rate: float = RATE, max_distance: float = MAX_DISTANCE, memory: int = MEMORY
    ) -> None:
        require_positive(rate=rate, max_distance=max_distance)
        if memory < 0:
            raise InputError(f"memory counts scans, so it cannot be {memory}")
        self._rate, self._max_distance, self._memory = rate, max_distance, memory
        self._tracks = np.zeros(0, _TRACK)
        self._born = 0
        self._last: tuple[int, float | None] = (0, None)

    def snapshot(self) -> tuple[NDArray[Any], int, tuple[int, float | None]]:
        return self._tracks.copy(), self._born, self._last

    def restore(self, state: tuple[NDArray[Any], int, tuple[int, float | None]]) -> None:
        self._tracks, self._born, self._last = state[0].copy(), state[1], state[2]

    def __call__(self, boxes: Boxes) -> Tracks:
        old, elapsed = self._tracks, self._elapsed(boxes)
        old["centre"] += old["velocity"] * elapsed
        old["unseen"] += elapsed
        old["misses"] += 1
        partners = self._match(boxes)
        is_new = partners < 0

        # Gains that make this the least-squares line through the sightings, until memory fades.
        known = old[partners[~is_new]]
        known["sightings"] += 1
        n = np.minimum(known["sightings"], _FITTED)[:, None]
        surprise = boxes.centres[~is_new] - known["centre"]
        known["centre"] += 2 * (2 * n - 1) / (n * (n + 1)) * surprise
        known["velocity"] += 6 / (n * (n + 1)) * surprise / known["unseen"][:, None]

        seen = np.zeros(len(partners), _TRACK)
        seen[~is_new] = known
        seen["id"][is_new] = self._born + np.arange(is_new.sum())
        self._born += int(is_new.sum())
        seen["sightings"][is_new], seen["centre"][is_new] = 1, boxes.centres[is_new]
        if len(known) >= _CROWD:  # most things stand still, and so move as the sensor does
            seen["velocity"][is_new] = np.median(known["velocity"], axis=0)
        seen["size"], seen["misses"], seen["unseen"] = boxes.sizes, 0, 0
        missing = np.delete(old, partners[~is_new])
        self._tracks = np.concatenate([seen, missing[missing["misses"] <= self._memory]])
        velocities = np.where(is_new[:, None], np.nan, seen["velocity"])
        return Tracks(boxes, seen["id"].copy(), velocities, seen["sightings"].copy())

    def _elapsed(self, boxes: Boxes) -> float:
        (index, time), self._last = self._last, (boxes.index, boxes.time)
        if time is not None and boxes.time is not None and boxes.time > time:
            return boxes.time - time
        return max(boxes.index - index, 1) / self._rate

    def _match(self, boxes: Boxes) -> Ints:
        """Each box's row among the tracks, or -1."""
        tracks, count = self._tracks, len(boxes.centres)
        if not count or not len(tracks):
            return np.full(count, -1)
        near = cKDTree(boxes.centres).sparse_distance_matrix(
            cKDTree(tracks["centre"]), self._max_distance, output_type="ndarray"
        )
        reshaping = np.abs(boxes.sizes[near["i"]] - tracks["size"][near["j"]]).sum(axis=1)
        single = np.full(count, 1.5 * self._max_distance)  # each box may stay so, at a price
        costs = np.r_[near["v"] + _SIZE_WEIGHT * reshaping, single]
        # Whole numbers keep the solver's comparisons exact, and a cost of 0 would mean no edge.
        costs = np.round(1e4 * costs / self._max_distance) + 1
        each = np.arange(count)
        edges = np.r_[near["i"], each], np.r_[near["j"], len(tracks) + each]
        _, partners = min_weight_full_bipartite_matching(coo_array((costs, edges)).tocsr())
        return np.where(partners < len(tracks), partners, -1)
