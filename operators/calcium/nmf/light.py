"""The offset that ΔF/F uses, and notices for when it or the light cannot be trusted."""

import math
from dataclasses import dataclass, field

from ranvier.pipeline import InputError, notice

from ..artefacts.counts import CountFault
from ..artefacts.rows import stretches
from ..kernels.frame_operations import FrameOps
from ..motion.corrector import Registered
from .demixing import Demixing
from .offset import OffsetMeter

_EVERY = 16
"""Frames between estimates. Only those are measured once one is precise, or after _EAGER frames."""
_EAGER = 2048
_PRECISE = 0.025  # of the light
_LEAST = 256  # frames, which show two bands
_PATIENCE = 600
_DOUBT = 0.15  # of the light
_DIM = 0.05
_CAUSES = {
    "clipped": "The noise is clipped at the lowest count, so it",
    "coarse": "The noise is under one count, so it",
}


@dataclass(eq=False)
class Light:
    """Watches registered frames to tell how much of a pixel's value is light."""

    given: float | None = None
    """The offset, if the user knows it."""
    measured: float | None = None
    _meter: OffsetMeter = field(default_factory=OffsetMeter)
    _frames: int = 0
    _is_precise: bool = False
    _is_doubtful: bool = True
    _fault: CountFault | None = None
    _told: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.given is not None and not math.isfinite(self.given):
            raise InputError(f"offset must be the pixel value of darkness, not {self.given}")

    def offset(self, problem: Demixing) -> float:
        if problem.levels is None:  # an old recording's, whose light has none in it
            return 0.0
        if self.given is not None:
            return float(self.given)
        # A one-photon background that changes passes for noise, and makes the measure too high.
        if self.measured is None or (self._is_doubtful and problem.one_photon):
            offset = problem.offset
        else:
            offset = self.measured
        # Too high an offset would inflate ΔF/F, and fire triggers.
        return min(offset, self._fault[1]) if self._fault and self._fault[0] == "coarse" else offset

    def watch(
        self, frame: Registered, ops: FrameOps, problem: Demixing | None, frames_per_bin: int
    ) -> None:
        """Call it with every frame that is not flagged."""
        self._frames += 1
        self._fault = frame.count_fault or self._fault
        if self._frames % _EVERY and (self._is_precise or self._frames > _EAGER):
            return
        height, width = frame.pixels.shape
        rows = self._meter.rows(height, width)
        slack = 2 + (0 if frame.warp is None else float(abs(frame.warp).max()))
        (top, bottom), (left, right) = (
            (max(math.ceil(shift + slack), 0), min(math.floor(side + shift - slack), side))
            for side, shift in zip((height, width), frame.shift, strict=True)
        )
        if frame.inside is not None:
            top, left = max(top, frame.inside[0] + 2), max(left, frame.inside[2] + 2)
            bottom, right = min(bottom, frame.inside[1] - 2), min(right, frame.inside[3] - 2)
        first, last = 0, rows.stop - rows.start
        if frame.hidden is not None:
            clear = stretches(~frame.hidden[rows])
            first, last = max(clear, key=lambda span: span[1] - span[0], default=(0, 0))
        box = max(top - rows.start, first), min(bottom - rows.start, last), left, right
        self._meter.add(ops.on_host(ops.floats(frame.pixels[rows])), box)
        if self._frames % _EVERY:
            return
        error = math.inf
        if estimate := self._meter.estimate():
            self.measured = estimate.value
            light = self._meter.origin + self._meter.level - estimate.value
            self._is_precise = self._frames > _LEAST and estimate.error < _PRECISE * light
            error = math.inf if self._fault else estimate.error
            self._is_doubtful = not error <= _DOUBT * light
        if self._frames >= _PATIENCE and problem is not None and problem.levels is not None:
            self._check(error, problem, frames_per_bin)

    def _check(self, error: float, problem: Demixing, frames_per_bin: int) -> None:
        offset, meter = self.offset(problem), self._meter
        light = meter.origin + meter.level - offset
        if self.given is None:
            if len(problem.patches) and not error <= _DOUBT * light:
                cause = _CAUSES[self._fault[0]] if self._fault else "The noise"
                self._tell(
                    "offset",
                    f"{cause} does not tell the detector's offset. That is taken as {offset:.4g}, "
                    "so ΔF/F may be scaled wrongly. Give the mean of a dark frame as the offset.",
                )
        elif light <= 0:
            self._tell(
                "offset",
                f"The offset of {offset:g} is above the frames' mean of {light + offset:.4g}, so "
                "ΔF/F means nothing. Give the mean of a dark frame.",
            )
            return
        elif self.measured is not None and abs(self.measured - offset) > 4 * error + _DOUBT * light:
            self._tell(
                "offset",
                f"The offset is given as {offset:g}, but the noise puts it at {self.measured:.4g}. "
                "If that is right, ΔF/F is scaled wrongly.",
            )
        samples = math.pi / 4 * problem.cell_diameter**2 * frames_per_bin
        if (noise := math.sqrt(meter.variance / samples)) > _DIM * light:
            share = f"{noise / light:.2f} ΔF/F" if noise < light else "more than the light"
            self._tell(
                "dim",
                f"The light is too dim to trust: a cell's noise is {share} even over a whole "
                "transient. Cells will be missed, and noise can fire a trigger.",
            )

    def _tell(self, topic: str, text: str) -> None:
        if topic not in self._told:
            self._told += (topic,)
            notice(text, topic=topic)
