"""Watching the residual for cell-sized flashes."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...array_types import Floats
from ..kernels.filters import blur, shrink

_FLASH = 2.0  # standard deviations from which a flash counts as evidence
_ENOUGH = 7.0  # one flash of 4.6, or two of 3.9
_FORGETTING = 0.98
_SHAPE_ERROR = 0.12  # of a known cell's activity may be left over without meaning a new cell
_SURROUND = 0.7


@dataclass(eq=False)
class Detector:
    """Finds candidate cells in the residual, on a grid of about four points to a diameter."""

    diameter: float
    variance: Floats = field(init=False)
    evidence: Floats = field(init=False)
    strongest: Floats = field(init=False)
    strongest_slot: Floats = field(init=False)
    gain: float = field(init=False)
    least_variance: float = field(init=False)
    seen: int = 0

    @property
    def step(self) -> int:
        return max(round(self.diameter / 4), 1)

    def calibrate(self, residuals: Floats, least_noise: float) -> None:
        """Take the noise from changes between bins, which slow activity hardly touches."""
        responses = np.stack([self._respond(image) for image in residuals])
        squares = np.diff(responses, axis=0) ** 2 / 2
        # The median of a chi-square of one degree, and the mean of one that is cut at 4.
        rough = np.median(squares) / 0.455
        variance = blur(np.minimum(squares, 9 * rough).mean(0), 1.5 * self.diameter / self.step)
        variance = blur(np.minimum(squares, 4 * variance).mean(0), self.diameter / self.step) / 0.92
        impulse = np.zeros((16 * self.step + 1,) * 2, np.float32).repeat(3, 0).repeat(3, 1)
        impulse[len(impulse) // 2, len(impulse) // 2] = 1
        self.gain = float(np.linalg.norm(self._respond(impulse))) * self.step
        self.least_variance = max(
            (least_noise * self.gain) ** 2, 0.01 * float(variance.mean()), 1e-30
        )
        self.variance = np.maximum(variance, self.least_variance)
        self.evidence, self.strongest, self.strongest_slot = np.zeros((3, *variance.shape), "f4")

    def noise_at(self, y: float, x: float) -> float:
        """The white pixel noise that would disturb a cell there as much as the real noise does."""
        rows, columns = self.variance.shape
        row = min(max(int(y / self.step), 2), rows - 3)
        column = min(max(int(x / self.step), 2), columns - 3)
        return math.sqrt(self.variance[row, column]) / self.gain

    @property
    def typical_noise(self) -> float:
        return math.sqrt(self.variance.mean()) / self.gain

    def observe(self, residual: Floats, activity: Floats, slot: int) -> None:
        response = self._respond(residual)
        slack = _SHAPE_ERROR * blur(shrink(activity, self.step), 0.3 * self.diameter / self.step)
        flash = np.maximum(response / np.sqrt(self.variance + slack * slack) - _FLASH, 0) ** 2
        self.evidence *= _FORGETTING
        self.evidence += flash
        self.strongest *= _FORGETTING**3
        self.strongest_slot[flash > self.strongest] = slot
        np.maximum(self.strongest, flash, out=self.strongest)
        self.seen += 1
        clipped = np.minimum(response * response, 4 * self.variance) / np.float32(0.92)
        self.variance += (blur(clipped, 1.0) - self.variance) / min(self.seen + 20, 100)
        np.maximum(self.variance, self.least_variance, out=self.variance)

    def take_candidates(self) -> list[tuple[float, float, int]]:
        """(y, x, slot of the best flash) for each peak of the evidence, the strongest first."""
        rows, columns = np.nonzero(self.evidence > _ENOUGH)
        found = []
        for n in np.argsort(-self.evidence[rows, columns], kind="stable"):
            row, column = rows[n], columns[n]
            if self.evidence[row, column] > _ENOUGH:
                y, x = ((index + 0.5) * self.step - 0.5 for index in (row, column))
                found.append((y, x, int(self.strongest_slot[row, column])))
                near = np.s_[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
                self.evidence[near] = self.strongest[near] = 0
        return found

    def _respond(self, image: Floats) -> Floats:
        size = self.diameter / self.step
        margin = round(size)
        centre = blur(np.pad(shrink(image, self.step), margin), 0.25 * size)
        response = centre - np.float32(_SURROUND) * blur(centre, 0.6 * size)
        return response[margin:-margin, margin:-margin]
