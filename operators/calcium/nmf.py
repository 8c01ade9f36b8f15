"""Online non-negative matrix factorisation: its per-frame half, its learning half, and both."""

from collections import deque
from dataclasses import InitVar, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cells, InputError
from ranvier.pipeline.parameters import require_positive

from ..kernels import Floats
from .filters import shrink
from .footprints import Footprints, Traces
from .learner import Learner
from .motion import Registered
from .motion_kernels import blend
from .seeds import Seed, read_masks

STARTUP_BINS = 12
ROUND = 3
"""Bins between two versions of the footprints."""
_DIAMETERS = (3, 100)


def frames_per_bin(fps: float, decay: float) -> int:
    """A bin is about as long as a transient stays bright."""
    require_positive(fps=fps, decay=decay)
    return max(round(0.65 * decay * fps), 1)


def startup_frames(fps: float, decay: float) -> int:
    """How many usable frames pass before the first cells can be found."""
    return STARTUP_BINS * frames_per_bin(fps, decay)


@dataclass(eq=False)
class Demixer:
    """Turns frames into traces with the footprints that it was last given, and into bins."""

    frames_per_bin: int
    footprints: Footprints | None = None
    _sum: Floats | None = None
    _frames: int = 0
    _last: Floats = field(default_factory=lambda: np.zeros((2, 0), np.float32))
    _centres: Floats = field(default_factory=lambda: np.zeros((0, 2), np.float32))

    def demix(self, frame: Registered) -> Traces:
        if self.footprints is not None and not frame.flagged:
            self._last = self.footprints._demix(self._checked(frame))
            self._centres = self.footprints._centres
        values, background = self._last
        about = frame.index, frame.shift, frame.confidence, frame.flagged
        return Traces(values, background, self._centres, *about)

    def bin(self, frame: Registered) -> Floats | None:
        """The mean of the last few usable frames, if this one completes a bin."""
        if frame.flagged:
            return None
        if self._sum is None:
            self._sum = np.zeros(frame.pixels.shape, np.float32)
        keep = 1.0 if self._frames % self.frames_per_bin else 0.0
        blend(self._sum, keep, self._checked(frame), 1 / self.frames_per_bin)
        self._frames += 1
        return None if self._frames % self.frames_per_bin else self._sum

    @property
    def lag(self) -> int:
        """In a repeatable run, the frames after which the answer to the last bin applies."""
        is_startup = self._frames <= STARTUP_BINS * self.frames_per_bin
        return 1 if is_startup else ROUND * self.frames_per_bin

    def _checked(self, frame: Registered) -> Floats:
        """The kernels check no bounds, so a frame of another size must never reach them."""
        model = self._sum if self.footprints is None else self.footprints._demixing.texture
        if model is not None and frame.pixels.shape != model.shape:
            raise InputError(f"the frames changed size from {model.shape} to {frame.pixels.shape}")
        return np.ascontiguousarray(frame.pixels, np.float32)


@dataclass(eq=False)
class BinLearner:
    """Collects bins until there are enough for the start, and then for each round."""

    cell_diameter: float
    masks: InitVar[NDArray[Any] | None]
    find_new: bool
    learner: Learner | None = None
    _waiting: list[Floats] = field(default_factory=list)
    _seeds: list[Seed] = field(default_factory=list)
    _shape: tuple[int, ...] = ()

    def __post_init__(self, masks: NDArray[Any] | None) -> None:
        if not _DIAMETERS[0] <= self.cell_diameter <= _DIAMETERS[1]:
            raise InputError(
                f"cell_diameter must be from {_DIAMETERS[0]} to {_DIAMETERS[1]} pixels, "
                f"not {self.cell_diameter:g}"
            )
        if masks is not None:
            self._seeds, self._shape = read_masks(masks), masks.shape[-2:]
        if not self.find_new and not self._seeds:
            raise InputError("with find_new off, masks must give at least one cell")
        for number, (_, _, box) in enumerate(self._seeds):
            if max(box.shape) > min(4 * self.cell_diameter, *self._shape):
                raise InputError(
                    f"mask {number} is {max(box.shape)} pixels across, too large for "
                    f"a cell_diameter of {self.cell_diameter:g}"
                )

    def learn(self, image: Floats) -> Footprints | None:
        self._shape = self._shape or image.shape
        if image.shape != self._shape:
            what = "masks" if self._seeds else "earlier frames"
            raise InputError(
                f"the frames have the shape {image.shape}, but the {what} {self._shape}"
            )
        if min(image.shape) < 1.5 * self.cell_diameter:
            raise InputError(
                f"frames of {image.shape[0]}×{image.shape[1]} pixels are too small for "
                f"a cell_diameter of {self.cell_diameter:g}"
            )
        if self._light_came_on(image):
            self.learner, self._waiting = None, []
            return None
        self._waiting.append(np.array(image, np.float32))
        if len(self._waiting) < (ROUND if self.learner else STARTUP_BINS):
            return None
        bins, self._waiting = self._waiting, []
        if self.learner is None:
            settings = self.cell_diameter, self._seeds, self.find_new
            self.learner = Learner.start(np.stack(bins), *settings)
        return self.learner.learn(bins)

    def _light_came_on(self, image: Floats) -> bool:
        """Whether the bins so far were taken in the dark, so that the start-up must begin again."""
        if self.learner is None:
            earlier = self._waiting[0] if self._waiting else image
        elif len(self.learner.census.heirs) == len(self._seeds):
            earlier = self.learner.background.resting
        else:
            return False
        contrast, contrast_before = (shrink(each, 4).std() for each in (image, earlier))
        return bool(
            contrast > 4 * contrast_before and np.median(image) > np.percentile(earlier, 99)
        )


class OnlineNMF:
    """Finds cells in registered frames, and returns each frame's traces.

    It gives exactly what the `Demix` and `LearnCells` nodes give in a repeatable run. `masks`, a
    label image or a stack [K, H, W], become cells 0 to K - 1, which are refined but never retired.

    After Giovannucci et al. (2017), "OnACID: online analysis of calcium imaging data in real time".
    """

    def __init__(
        self,
        fps: float,
        cell_diameter: float = 12.0,
        decay: float = 0.5,
        *,
        masks: NDArray[Any] | None = None,
        find_new: bool = True,
    ) -> None:
        self._demixer = Demixer(frames_per_bin(fps, decay))
        self._learning = BinLearner(cell_diameter, masks, find_new)
        self._frames = 0
        self._updates: deque[tuple[int, Footprints]] = deque()

    def __call__(self, frame: Registered) -> Traces:
        while self._updates and self._updates[0][0] <= self._frames:
            self._demixer.footprints = self._updates.popleft()[1]
        traces = self._demixer.demix(frame)
        image = self._demixer.bin(frame)
        if image is not None and (footprints := self._learning.learn(image)):
            self._updates.append((self._frames + self._demixer.lag, footprints))
        self._frames += 1
        return traces

    @property
    def cells(self) -> Cells | None:
        """None during the start-up. The newest cells get their traces a few frames later."""
        learner = self._learning.learner
        return learner.cells() if learner else None
