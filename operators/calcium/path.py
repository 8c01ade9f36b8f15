"""The whole per-frame path: from a camera's pixels to the cells' activity."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ranvier.pipeline import Activity

from ..array_types import Floats
from .artefacts.hints import Hint
from .motion.corrector import MotionCorrector
from .nmf.demixer import Demixer, frames_per_bin
from .nmf.footprints import Footprints
from .nmf.light import Light
from .signals.dff import DeltaF
from .signals.inference import UNTIMED, Inference, When
from .signals.oasis import Oasis


@dataclass(eq=False)
class FramePath:
    """Motion correction, demixing, ΔF/F and spikes in a row: all but the learning."""

    motion: MotionCorrector
    demixer: Demixer
    inference: Inference

    @staticmethod
    def of(
        motion: MotionCorrector,
        fps: float,
        decay: float,
        delay: int = 2,
        offset: float | None = None,
    ) -> "FramePath":
        inference = Inference(DeltaF(fps), Oasis(fps, decay, delay))
        return FramePath(
            motion, Demixer(frames_per_bin(fps, decay), light=Light(offset)), inference
        )

    def __call__(
        self, pixels: NDArray[Any], index: int = 0, when: When = UNTIMED, hint: Hint | None = None
    ) -> tuple[Activity, Floats | None]:
        """With the activity comes the bin that this frame completes, valid until the next call."""
        frame = self.motion(pixels, index, hint)
        return self.inference(self.demixer.demix(frame), when), self.demixer.bin(frame)

    def update(self, footprints: Footprints) -> None:
        self.demixer.footprints = footprints

    def on_host(self) -> "FramePath":
        """The same state in NumPy arrays."""
        return self
