"""Deciding which cell diameter to learn with, and telling the user."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ranvier.pipeline import notice

from ...array_types import Floats
from .survey import Estimate, SizeSurvey

DIAMETERS = (3, 100)
USUAL_DIAMETER = 12.0
LONGEST_WAIT = 30
"""Bins, after which learning begins with whatever is known of the size."""
_WATCHED = 120  # bins with cells, after which the size stands
_LEAST, _ENOUGH, _SURE, _AMPLE = 0.6, 3.0, 6.0, 10.0  # support
_WRONG = 1.7  # a diameter that is 30% out, with the estimate's own error on top
_FAR_WRONG = 2.0  # the same for cells that are blurred or tiny, whose size is less well defined
_RESOLVED = 6.0
_NEAR = 1.25
_ADVICE = "If the outlines do not fit the cells, give cell_diameter (--cell-diameter)."


@dataclass(eq=False)
class Sizing:
    """Chooses a diameter if none is given, and checks it against the bins until it is certain."""

    diameter: float | None
    origin: Literal["given", "masks", "estimated", "assumed"]
    survey: SizeSurvey | None = None
    is_final: bool = False
    needs_start: bool = False
    """The diameter has changed too much, or early enough, for a learner to carry on."""
    _bins_with_cells: int = 0

    def watch(self, bins: list[Floats], has_cells: bool, one_photon: bool, may_wait: bool) -> None:
        """Take in the next bins. `diameter` may change, or stay None if there is time to wait."""
        if self.survey is None:
            self.survey = SizeSurvey.of(bins, one_photon)
            if self.diameter and self.survey.are_ample(self.survey.bodies(self.diameter)):
                self.survey, self.is_final = None, True
                return
        survey = self.survey
        if bins:
            survey.watch(bins)
        estimate = survey.estimate(one_photon)
        if self.diameter is None:
            self._choose(survey, estimate, one_photon, may_wait)
        elif estimate is not None:
            self._check(survey, estimate, self.diameter, has_cells, one_photon)
        self._bins_with_cells += len(bins) * (has_cells or self.origin == "given")
        if estimate and self.diameter:
            near, needed = (1.45, _ENOUGH) if self.origin == "given" else (_NEAR, _AMPLE)
            is_clear = (estimate.support if one_photon else estimate.crisp) >= needed
            self.is_final |= is_clear and _ratio(estimate.diameter, self.diameter) <= near
        if self.is_final or self._bins_with_cells >= _WATCHED:
            self.survey, self.is_final = None, True

    def _choose(
        self, survey: SizeSurvey, estimate: Estimate | None, one_photon: bool, may_wait: bool
    ) -> None:
        patience = max(LONGEST_WAIT - survey.bins, 0) / (LONGEST_WAIT - 12) * may_wait
        if estimate and estimate.support >= _LEAST + (_ENOUGH - _LEAST) * patience:
            self._adopt(survey, estimate)
            text = f"The cells are estimated to be {self.diameter:g} pixels across."
        elif not patience:
            self.diameter, self.origin = _within(USUAL_DIAMETER, survey), "assumed"
            text = (
                f"No cell has shown clearly enough to be measured, so cells are assumed to be "
                f"{self.diameter:g} pixels across until one does."
            )
        else:
            return
        if not one_photon and (dots := survey.puncta()):
            text += f" Soft dots of about {dots:.0f} pixels are taken for puncta."
        notice(f"{text} {_ADVICE}")

    def _check(
        self, survey: SizeSurvey, estimate: Estimate, old: float, has_cells: bool, one_photon: bool
    ) -> None:
        new = _within(estimate.diameter, survey)
        is_wrong = self._is_wrong(survey, estimate, old, one_photon)
        if self.origin == "given":
            if is_wrong:
                self.is_final = True
                notice(
                    f"The cells seem to be about {new:g} pixels across, but cell_diameter is "
                    f"{old:g}, so most may be missed. Leave it out to have it estimated."
                )
            return
        if self.origin == "masks" or has_cells:
            # The cells that have ids are given up only if most of them must be false.
            is_due = estimate.support >= _SURE and _NEAR < _ratio(old, new) < _WRONG
        else:
            needed = _LEAST if self.origin == "assumed" else _ENOUGH
            is_due = estimate.support >= needed and _ratio(old, new) > _NEAR
        if is_wrong or is_due:
            self._adopt(survey, estimate)
            self.needs_start |= is_wrong or not has_cells
            text = f"The cells are now estimated to be {new:g} pixels across, not {old:g}."
            if is_wrong and has_cells:
                text += " Learning begins again, and the cells found so far are retired."
            notice(text)

    def _is_wrong(self, survey: SizeSurvey, seen: Estimate, old: float, one_photon: bool) -> bool:
        is_precise = seen.diameter >= _RESOLVED and seen.crisp >= seen.support / 2
        limit = _WRONG if is_precise or self.origin != "given" else _FAR_WRONG
        if seen.diameter > old:
            # Blobs of haze win the vote by their area, though cells of the old size outnumber them.
            is_clear = survey.support_for(1.2 * old) < seen.support
            if self.origin == "given":  # a few large cells, or pairs of cells, must not be enough
                limit *= math.exp(0.7 / seen.support)
            else:
                is_clear |= seen.crisp >= seen.support / 2
            return seen.diameter > limit * old and seen.support >= _ENOUGH and is_clear
        # Bright dots may flash long before a cell does, and only an edge tells them from one.
        return (
            old > limit * seen.diameter
            and (seen.support if one_photon else seen.crisp) >= _SURE
            and survey.support_for(old) < 0.1 * seen.support
        )

    def _adopt(self, survey: SizeSurvey, estimate: Estimate) -> None:
        self.diameter, self.origin = _within(estimate.diameter, survey), "estimated"
        self._bins_with_cells = 0


def diameter_of_masks(masks: list[Floats]) -> float:
    """That of a disc with the median mask's area, but enough for the largest to fit its patch."""
    area = np.median([np.count_nonzero(box > 0.25 * box.max()) for box in masks])
    largest = max(max(box.shape) for box in masks)
    diameter = max(round(2 * math.sqrt(area / math.pi), 1), largest / 4)
    return float(np.clip(diameter, *DIAMETERS))


def _within(diameter: float, survey: SizeSurvey) -> float:
    largest = min(DIAMETERS[1], min(survey.resting.shape) // 1.5)
    return float(max(min(round(diameter, 1), largest), DIAMETERS[0]))


def _ratio(a: float, b: float) -> float:
    return max(a / b, b / a)
