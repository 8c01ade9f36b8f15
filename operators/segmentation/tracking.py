"""Keeping an object's id from frame to frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from ranvier.pipeline import InputError
from ranvier.pipeline.model.parameters import require_positive

from .instances import Labels
from .measuring import compact

Table = NDArray[np.float64]
_TRACK = np.dtype(
    [("id", "i8"), ("at", "f8", 2), ("speed", "f8", 2), ("size", "f8"), ("age", "i8")]
)
_CANDIDATES = 6
_VOTERS = 48
_LEAST_VOTES = 3
_MOST_GROWTH = 2.0
"""Of the diameter, between two sightings."""


class ObjectTracker:
    """Follows objects across frames. Call it with each label image, for one with lasting ids.

    Objects are paired one to one with where the known ones should be, after any shift of the whole
    field and their own motion. `max_distance` is how far off one may be, by default its own
    diameter. An id outlasts `memory` frames without its object, and is never given to a new one.
    A frame of another size starts afresh.
    """

    def __init__(self, max_distance: float | None = None, memory: int = 3) -> None:
        require_positive(max_distance=max_distance)
        if memory < 0:
            raise InputError(f"memory is a number of frames, 0 or more, not {memory!r}")
        self.max_distance, self.memory = max_distance, memory
        self._tracks = np.zeros(0, _TRACK)
        self._issued = 0
        self._shape: tuple[int, ...] = ()

    def __call__(self, labels: NDArray[Any]) -> Labels:
        _, dense = compact(labels)
        seen = _describe(dense)
        tracks = self._tracks[: None if labels.shape == self._shape else 0].copy()
        tracks["at"] += tracks["speed"]
        tracks["age"] += 1
        is_lost, is_new = np.ones(len(tracks), bool), np.ones(len(seen), bool)
        if len(tracks) and len(seen):
            tracks["at"] += _common_shift(tracks[tracks["age"] == tracks["age"].min()], seen)
            old, new = self._pair(tracks, seen)
            surprise = (seen["at"][new] - tracks["at"][old]) / tracks["age"][old, None]
            seen["id"][new] = tracks["id"][old]
            seen["speed"][new] = 0.9 * tracks["speed"][old] + 0.4 * surprise
            is_lost[old] = is_new[new] = False
        seen["id"][is_new] = self._issued + 1 + np.arange(is_new.sum())
        self._issued += int(is_new.sum())
        self._tracks = np.concatenate([seen, tracks[is_lost & (tracks["age"] <= self.memory)]])
        self._shape = labels.shape
        renamed: Labels = np.concatenate([[0], seen["id"]]).astype(np.int32)[dense]
        return renamed

    def snapshot(self) -> dict[str, Any]:
        columns = {name: self._tracks[name].copy() for name in _TRACK.names or ()}
        return {"issued": self._issued, "shape": self._shape, "tracks": columns}

    def restore(self, state: dict[str, Any]) -> None:
        self._issued, self._shape = state["issued"], tuple(state["shape"])
        self._tracks = np.zeros(len(state["tracks"]["id"]), _TRACK)
        for name, column in state["tracks"].items():
            self._tracks[name] = column

    def _pair(self, tracks: NDArray[Any], seen: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        nearest = range(1, min(_CANDIDATES, len(seen)) + 1)
        distance, new = KDTree(seen["at"]).query(tracks["at"], list(nearest))
        size = tracks["size"][:, None]
        apart = distance / (self.max_distance or np.maximum(size, seen["size"][new]))
        growth = np.abs(np.log(seen["size"][new] / size)) / np.log(_MOST_GROWTH)
        old, rank = np.nonzero((apart <= 1) & (growth <= 1))
        cost = (apart**2 + growth**2)[old, rank] + 0.05 * np.minimum(tracks["age"][old], 4)
        # Each track also has a column of its own, which stands for finding no partner.
        own = np.arange(len(tracks))
        places = np.concatenate([old, own]), np.concatenate([new[old, rank], len(seen) + own])
        costs = np.concatenate([cost, np.full(len(own), 1.25)])
        rows, columns = min_weight_full_bipartite_matching(sparse.csr_array((costs, places)))
        return rows[columns < len(seen)], columns[columns < len(seen)]


def _describe(dense: Labels) -> NDArray[Any]:
    y, x = np.nonzero(dense)
    owner = dense[y, x] - 1
    area = np.bincount(owner)
    seen = np.zeros(len(area), _TRACK)
    seen["at"] = np.column_stack([np.bincount(owner, y), np.bincount(owner, x)]) / area[:, None]
    seen["size"] = 2 * np.sqrt(area / np.pi)
    return seen


def _common_shift(tracks: NDArray[Any], seen: NDArray[Any]) -> Table:
    """How far the whole field has moved, as when a stage does: the step that most objects fit."""
    voters = tracks[:: -(-len(tracks) // _VOTERS)]
    tree, tolerance = KDTree(seen["at"]), max(float(np.median(voters["size"])) / 5, 1.5)
    distance, near = tree.query(voters["at"], list(range(1, min(_VOTERS, len(seen)) + 1)))
    steps = seen["at"][near] - voters["at"][:, None]
    is_in_place = distance[:, 0] <= tolerance
    best, agree = steps[is_in_place, 0], int(is_in_place.sum())
    if 2 * agree <= len(voters):
        steps = steps[np.abs(np.log(seen["size"][near] / voters["size"][:, None])) < 0.25]
        votes = KDTree(steps).query_ball_point(steps, tolerance, return_length=True)
        if len(votes) and votes.max() >= max(_LEAST_VOTES, len(voters) / 2, 2 * agree):
            best = steps[np.linalg.norm(steps - steps[votes.argmax()], axis=1) <= tolerance]
    is_common = len(best) >= max(_LEAST_VOTES, len(voters) / 2)
    return np.asarray(np.median(best, axis=0)) if is_common else np.zeros(2)
