"""Watching the residual for cell-sized flashes."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats
from ..kernels.filters import blur, shrink

_FLASH = 2.0  # standard deviations from which a flash counts as evidence
_ENOUGH = 6.0  # one flash of 4.5, or a transient of 3.4 and then 2.7
_FORGETTING = 0.98
_SHAPE_ERROR = 0.12  # of a known cell's activity may be left over without meaning a new cell
_TEXTURE_ERROR = 0.2  # the same of the neuropil's first glow
_STEP = 1.45  # a rise of the pixels' noise that no activity explains
_FILLED = 0.1  # of the mean noise
_SURROUND = 0.7
_TAIL = 0.8  # of a transient's first bin in its second, with the rise split between them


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
    glow_energy: float = 0.0
    last_score: Floats | None = None
    tissue: NDArray[np.bool_] | None = None
    roughness: float = 0.0
    """The pixels' noise, which unlike `variance` can be read from a single bin."""
    least_roughness: float = 0.0
    was_rough: bool = False

    @property
    def step(self) -> int:
        return max(round(self.diameter / 4), 1)

    def calibrate(self, residuals: Floats, least_noise: float) -> None:
        """Take the noise from changes between bins, which slow activity hardly touches."""
        responses = np.stack([self._respond(image) for image in residuals])
        squares = np.diff(responses, axis=0) ** 2 / 2
        unrest = shrink(np.abs(np.diff(residuals, axis=0)).mean(0), self.step)
        # A border that was filled in has no noise, and must not lower that of the tissue beside it.
        filled = unrest < _FILLED * unrest.mean()
        self.tissue = blur(np.asarray(filled, np.float32), 1.0) < 0.2
        # The median of a chi-square of one degree, and the mean of one that is cut at 4.
        rough = np.median(squares[:, self.tissue] if self.tissue.any() else squares) / 0.455
        squares[:, ~self.tissue] = rough
        variance = blur(np.minimum(squares, 9 * rough).mean(0), 1.5 * self.diameter / self.step)
        variance = blur(np.minimum(squares, 4 * variance).mean(0), self.diameter / self.step) / 0.92
        impulse = np.zeros((16 * self.step + 1,) * 2, np.float32).repeat(3, 0).repeat(3, 1)
        impulse[len(impulse) // 2, len(impulse) // 2] = 1
        self.gain = float(np.linalg.norm(self._respond(impulse))) * self.step
        self.least_variance = max(
            (least_noise * self.gain) ** 2, 0.01 * float(variance.mean()), 1e-30
        )
        self.variance = np.maximum(variance, self.least_variance)
        self.least_roughness = least_noise
        self.roughness = max(
            float(np.median([_roughness(each) for each in residuals])), least_noise
        )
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

    def observe(self, residual: Floats, activity: Floats, glow: Floats, slot: int) -> None:
        response = self._respond(residual)
        response /= self._follow_steps(residual)
        slack = _SHAPE_ERROR * blur(shrink(activity, self.step), 0.3 * self.diameter / self.step)
        doubt = slack * slack + self._texture_doubt(glow[:: self.step, :: self.step])
        score = pooled = response / np.sqrt(self.variance + doubt)
        if self.last_score is not None:
            pooled = np.maximum(score, (self.last_score + _TAIL * score) / math.hypot(1, _TAIL))
        self.last_score = score
        flash = np.maximum(pooled - _FLASH, 0) ** 2
        self.evidence *= _FORGETTING
        self.evidence += flash
        self.strongest *= _FORGETTING
        self.strongest_slot[score > self.strongest] = slot
        np.maximum(self.strongest, score, out=self.strongest)
        self.seen += 1
        clipped = np.minimum(response * response, 4 * self.variance) / np.float32(0.92)
        if self.tissue is not None:
            np.copyto(clipped, self.variance, where=~self.tissue)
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

    def _follow_steps(self, residual: Floats) -> float:
        """Take on a sudden rise of the noise, as when the laser is turned down, at its second bin.

        Returns by how much this bin is still noisier than `variance` says.
        """
        roughness = max(_roughness(residual), self.least_roughness, 1e-30)
        rise = roughness / (self.roughness or roughness)
        self.was_rough = rise > _STEP and not self.was_rough
        if self.was_rough:
            return rise
        if rise > _STEP:
            self.variance *= rise**2
        is_new = rise > _STEP or not self.roughness
        self.roughness += (roughness - self.roughness) / (1 if is_new else 100)
        return 1.0

    def _texture_doubt(self, glow: Floats) -> Floats:
        """The variance that a wrong texture leaves. It is learned only as the neuropil glows."""
        squares = np.square(glow[: len(self.variance), : self.variance.shape[1]])
        energy = float(squares.mean())
        self.glow_energy += energy
        return np.float32(_TEXTURE_ERROR**2 * energy / (self.glow_energy or 1)) * squares

    def _respond(self, image: Floats) -> Floats:
        size = self.diameter / self.step
        margin = round(size)
        centre = blur(np.pad(shrink(image, self.step), margin), 0.25 * size)
        response = centre - np.float32(_SURROUND) * blur(centre, 0.6 * size)
        return response[margin:-margin, margin:-margin]


def _roughness(image: Floats) -> float:
    """The mean step between neighbouring pixels, in some 32 rows."""
    rows = image[:: max(len(image) // 32, 1)]
    return float(np.abs(rows[:, 1:] - rows[:, :-1]).mean())
