"""Telling when the plane of focus has left the one in which the cells were found."""

import math
from dataclasses import dataclass, field

import numpy as np

from ranvier.pipeline import notice

from ...array_types import Floats
from ..kernels.filters import blur, shrink
from ..kernels.frame_operations import DeviceImage, FrameOps

_SETTLING = 64  # frames, after which the correction of bending has begun
_WINDOW = 256  # frames
_BRIGHT = 0.42  # a rank, which 8% of the places pass
_FEW = 400  # squares of a cell's diameter, up to which the places lie closer
_ALIKE = 0.7
_CLEAR = 2.5  # standard errors


@dataclass(eq=False)
class DepthWatch:
    """Compares the detail in the two latest stretches of frames with that in the first two.

    Drift both takes bright places away and brings new ones, while more activity or less does only
    one of the two. Places are ranked, so brightness does not count. Two stretches in a row share
    the tissue but not their noise or their transients, so they tell how alike any two could be.
    """

    cell_diameter: float
    likeness: float = 1.0
    _first: list[Floats] = field(default_factory=list)
    _last: Floats | None = None
    _mean: Floats | None = None
    """The template's mean, shrunk, when the stretch under way began."""
    _kept: float = 1.0
    """How much of that it still holds."""
    _frames: int = 0
    _is_told: bool = False

    def watch(self, ops: FrameOps, mean: DeviceImage, weight: float, index: int) -> None:
        """Call it with each frame, and the weight with which that went into the mean."""
        self._frames += 1
        self._kept *= 1 - weight
        if self._frames % _WINDOW != _SETTLING or self._is_told:
            return
        factor = max(round(self.cell_diameter / 4), 1)
        before, self._mean = self._mean, shrink(ops.on_host(mean), factor)
        kept, self._kept = np.float32(self._kept), 1.0
        if before is None:
            return
        # What the mean has gained is the mean of this stretch, at no cost to each frame.
        ranks = _ranks(self._mean - kept * before, self.cell_diameter / factor)
        if len(self._first) < 2:
            self._first.append(ranks)
        elif self._last is not None and self._differs(self._last, ranks):
            self._is_told = True
            notice(
                f"By frame {index}, the view no longer looks like the one in which the cells were "
                "found. The focus has probably drifted in depth, so ΔF/F may be off and targets "
                "out of focus. Refocus, or begin a new run.",
                topic="depth",
            )
        self._last = ranks

    def _differs(self, earlier: Floats, later: Floats) -> bool:
        first, second = self._first
        pairs = (first, second), (earlier, later), (first, earlier), (second, later)
        # For each pair, both ways: how the brightest places of one rank in the other.
        found = np.array([[b[a > _BRIGHT], a[b > _BRIGHT]] for a, b in pairs])
        then, now = found[:2].mean((1, 2)).tolist()
        if min(then, now) <= 0:
            return False
        most = math.sqrt(then * now)
        self.likeness = float(found[2:].mean((0, 2)).max()) / most
        error = float(found[:2].std()) / math.sqrt(found.shape[2])
        return self.likeness < _ALIKE - _CLEAR * error / most


def _ranks(image: Floats, diameter: float) -> Floats:
    """How bright a grid of places is against their surroundings, in ranks from -0.5 to 0.5."""
    step = max(round(diameter / 2 if image.size > _FEW * diameter**2 else diameter / 4), 1)
    detail = (blur(image, diameter / 12) - blur(image, diameter / 3))[::step, ::step].ravel()
    ranks = np.empty_like(detail)
    ranks[detail.argsort()] = np.linspace(-0.5, 0.5, len(detail))
    return ranks
