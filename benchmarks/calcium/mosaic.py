"""Large movies with many cells, made quickly by repeating a small virtual one side by side."""

import copy
import time
from typing import NamedTuple

import numpy as np

from ranvier.operators.calcium import ActivityExtractor
from ranvier.operators.calcium.extractor import on_device
from ranvier.sources.virtual.tissue import VirtualTissue

FPS = 30
_PIECE = 256


class Learned(NamedTuple):
    cells: int
    components: int
    learning_seconds: float
    """A frame, in CPU time, in the second half."""


class Mosaic:
    def __init__(self, size, cells, piecewise=False, diameter=12):
        self.repeats = max(size // _PIECE, 1)
        each = round(cells / self.repeats**2)
        self._tissue = VirtualTissue(size // self.repeats, each, FPS, diameter, seed=3)
        self._extractor = ActivityExtractor(FPS, diameter, piecewise=piecewise)

    def next_pieces(self, count):
        return [self._tissue.next_frame() for _ in range(count)]

    def frame(self, piece):
        return np.tile(piece, (self.repeats, self.repeats))

    def learn(self, frames):
        path, learner, spent = self._extractor._path, self._extractor._learner, []
        for piece in self.next_pieces(frames):
            _, image = path(self.frame(piece))
            began = time.process_time()
            if footprints := learner.after_frame(image, path.demixer.lag):
                path.update(footprints)
            spent.append(time.process_time() - began)
        components = len(path.demixer.footprints._light)
        return Learned(len(learner.cells.ids), components, np.mean(spent[frames // 2 :]))

    def play(self, pieces, device="cpu"):
        """Each frame's activity and wall seconds, on a copy of the path that learns no more."""
        path, activities, spent = on_device(copy.deepcopy(self._extractor._path), device), [], []
        for piece in pieces:
            frame = self.frame(piece)
            began = time.perf_counter()
            activities.append(path(frame)[0])
            spent.append(time.perf_counter() - began)
        return activities, np.array(spent)
