"""Online non-negative matrix factorisation: its learning half, and both halves together."""

from collections import deque
from dataclasses import InitVar, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Cells, InputError

from ...array_types import Floats
from ..kernels.filters import shrink
from ..motion.corrector import Registered
from .demixer import ROUND, STARTUP_BINS, Demixer, frames_per_bin
from .footprints import Footprints, Traces
from .learner import Learner
from .seeds import Seed, read_masks

DIAMETERS = (3, 100)


@dataclass(eq=False)
class BinLearner:
    """Collects bins until there are enough for the start, and then for each round."""

    cell_diameter: float
    masks: InitVar[NDArray[Any] | None]
    find_new: bool
    one_photon: bool | None = None
    decay: float = 0.5
    learner: Learner | None = None
    _waiting: list[Floats] = field(default_factory=list)
    _seeds: list[Seed] = field(default_factory=list)
    _shape: tuple[int, ...] = ()

    def __post_init__(self, masks: NDArray[Any] | None) -> None:
        if not DIAMETERS[0] <= self.cell_diameter <= DIAMETERS[1]:
            raise InputError(
                f"cell_diameter must be from {DIAMETERS[0]} to {DIAMETERS[1]} pixels, "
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

    @property
    def ids_given(self) -> int:
        return len(self.learner.selection.heirs) if self.learner else 0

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
            settings = self.cell_diameter, self._seeds, self.find_new, self.one_photon
            self.learner = Learner.start(np.stack(bins), *settings)
            # A quarter of an hour at least, however short a bin is.
            self.learner.background.lasting_bins *= max(0.5 / self.decay, 1)
        return self.learner.learn(bins)

    def _light_came_on(self, image: Floats) -> bool:
        """Whether the bins so far were taken in the dark, so that the start-up must begin again."""
        if self.learner is None:
            earlier = self._waiting[0] if self._waiting else image
        elif len(self.learner.selection.heirs) == len(self._seeds):
            earlier = self.learner.background.resting
        else:
            return False
        contrast, contrast_before = (shrink(each, 4).std() for each in (image, earlier))
        return bool(
            contrast > 4 * contrast_before and np.median(image) > np.percentile(earlier, 99)
        )


@dataclass(eq=False)
class InlineLearner:
    """Learns between frames, and holds each update back until a repeatable graph would apply it."""

    bins: BinLearner
    _frames: int = 0
    _updates: deque[tuple[int, Footprints]] = field(default_factory=deque)

    def after_frame(self, image: Floats | None, lag: int) -> Footprints | None:
        """Take the bin that a frame completed, if any. Returns the next frame's new footprints."""
        if image is not None and (footprints := self.bins.learn(image)):
            self._updates.append((self._frames + lag, footprints))
        self._frames += 1
        is_due = self._updates and self._updates[0][0] <= self._frames
        return self._updates.popleft()[1] if is_due else None

    @property
    def cells(self) -> Cells | None:
        return self.bins.learner.cells() if self.bins.learner else None


class OnlineNMF:
    """Finds cells in registered frames, and returns each frame's traces.

    It gives exactly what the `Demix` and `LearnCells` nodes give in a repeatable run. `masks`, a
    label image or a stack [K, H, W], become cells 0 to K - 1, which are refined but never retired.
    `one_photon` says whether the background is that of a miniscope. By default the movie tells.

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
        one_photon: bool | None = None,
    ) -> None:
        self._demixer = Demixer(frames_per_bin(fps, decay))
        self._learner = InlineLearner(BinLearner(cell_diameter, masks, find_new, one_photon, decay))

    def __call__(self, frame: Registered) -> Traces:
        traces, image = self._demixer.demix(frame), self._demixer.bin(frame)
        if footprints := self._learner.after_frame(image, self._demixer.lag):
            self._demixer.footprints = footprints
        return traces

    @property
    def cells(self) -> Cells | None:
        """None during the start-up. The newest cells get their traces a few frames later."""
        return self._learner.cells
