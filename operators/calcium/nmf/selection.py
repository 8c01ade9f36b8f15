"""Deciding which components are cells, which are duplicates, and which were noise."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...array_types import Ints
from .component import Component
from .shapes import is_cell_like, is_neurite_like

_ACCEPTED = 80  # evidence: one flash of 9 standard deviations, or four of 4.5
_WELL_SEEN = 500  # evidence from which a shape is known closely
_BY_CHANCE = 0.1  # evidence for each bin of age, which is more than noise gathers
_DIP_WEIGHT = 2.0
_UNMISTAKABLE = 20.0  # a flash that neither noise nor neuropil makes
_CLARITY = (9.5, 100.0)  # the strength that speaks neither for a cell nor against; the most
_CLARITY_WEIGHT = 1.7
_CLEAN_TISSUE = 2.0  # log odds in favour of any source where there are no neurites
_RETIRED = -0.4  # log odds; below 0, so that a cell near the limit does not come and go
_SLACK = 1.1
_CUT_SLACK = 1.25
_CUT_ODDS = 0.6
_ONE_DIP = 12.0  # which any cell may have by chance
_DIP_ODDS = 15.0  # against a source whose further dips equal its evidence


@dataclass(eq=False)
class CellSelection:
    """The learner's components, which of them count as cells, and the ids of those."""

    components: list[Component] = field(default_factory=list)
    heirs: list[int] = field(default_factory=list)
    """For each id ever given, the id that answers for it: itself, unless it was merged."""
    prior: float = 0.0
    """Log odds that a source in this tissue is a cell, before a look at it."""

    @property
    def has_neurites(self) -> bool:
        return self.prior < _CLEAN_TISSUE / 4

    def accept(self, component: Component) -> None:
        component.is_cell, component.strikes = True, 0
        if component.id < 0:
            component.id = len(self.heirs)
            self.heirs.append(component.id)

    def absorb(self, survivor: Component, duplicate: Component) -> None:
        self.components.remove(duplicate)
        if duplicate.id >= 0:
            self.heirs = [survivor.id if heir == duplicate.id else heir for heir in self.heirs]

    def judge(self, refined: list[Component], diameter: float, now: int) -> None:
        """Accept and retire. What is not a cell stays in the model, so that it fools no cell."""
        thin = sum(is_neurite_like(c.shape, diameter) for c in self.components)
        self.prior = _CLEAN_TISSUE * max(1 - thin / max(0.2 * len(self.components), 4), 0)
        for c in refined:
            slack = (_SLACK if c.is_cell else 1) * (_CUT_SLACK if _is_cut_cell(c) else 1)
            like_cell = is_cell_like(c.shape, diameter, slack)
            c.strikes = 0 if like_cell else c.strikes + 1
        for c in self.components:
            if c.seeded:
                continue
            if c.is_cell:
                is_active = beyond_chance(c, now) + c.fresh > _ACCEPTED / 2
                c.is_cell = c.strikes < 2 and is_active and self.odds(c) > _RETIRED
            elif not c.strikes and beyond_chance(c, now) > _ACCEPTED and self.odds(c) > 0:
                self.accept(c)

    def odds(self, component: Component) -> float:
        """Log odds that it is a cell, from its shape, how clearly that shows, and the tissue.

        Many faint flashes add up to a clear picture of anything, so the best one bounds it. The
        benefit of the doubt fades as the shape becomes known.
        """
        clarity = max(min(component.strength, 2 * component.peak, _CLARITY[1]), 1)
        doubt = 1 / (1 + (component.evidence / _WELL_SEEN) ** 2)
        shape = component.likeness + _CUT_ODDS * _is_cut_cell(component)
        falls = max(component.dips - _ONE_DIP, 0) / max(component.evidence, 1)
        falls *= component.peak <= _UNMISTAKABLE
        seen = _CLARITY_WEIGHT * math.log(clarity / _CLARITY[0]) - _DIP_ODDS * falls
        return doubt * self.prior + shape + seen

    def quality(self, cell: Component) -> tuple[float, float, float]:
        """The `snr`, `shape_score` and `certainty` of `Cells`."""
        if cell.seeded and not cell.peak:
            return 0.0, math.nan, 1.0
        certainty = 1.0 if cell.seeded else _probability(self.odds(cell))
        return cell.peak, _probability(cell.likeness + 1), certainty

    def take_noise(self, now: int) -> list[Component]:
        """Remove and return the candidates whose evidence has not grown with their age."""
        kept: list[Component] = []
        noise: list[Component] = []
        for c in self.components:
            needed = min(20 + 0.3 * (now - c.born), _ACCEPTED)
            (kept if c.is_cell or c.evidence + c.fresh >= needed else noise).append(c)
        self.components = kept
        return noise

    def ids(self) -> Ints:
        return np.array(sorted(c.id for c in self.components if c.is_cell), np.int64)

    def rows(self) -> Ints:
        row_of = {c.id: row for row, c in enumerate(self.components)}
        return np.array([row_of.get(heir, -1) for heir in self.heirs], np.int64)


def beyond_chance(component: Component, now: int) -> float:
    """Its evidence, less what noise and neuropil could have gathered by now.

    Both go on for ever, and fall about as often as they rise, which a cell does not.
    """
    if component.peak > _UNMISTAKABLE:
        return component.evidence
    return component.evidence - _DIP_WEIGHT * component.dips - _BY_CHANCE * (now - component.born)


def _is_cut_cell(component: Component) -> bool:
    """Whether it flashes as a cell does, where the frame's border may have spoilt its shape."""
    return component.at_border and component.peak > _UNMISTAKABLE


def _probability(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)


def are_duplicates(first: Component, second: Component, inner_product: float) -> bool:
    """Whether they cover the same pixels, or touch and flash together."""
    overlap = inner_product / (first.norm * second.norm)
    if overlap < 0.15 or (first.seeded and second.seeded):
        return False
    a, b = first.trace.astype(np.float64), second.trace.astype(np.float64)
    agreement = (a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) or 1)
    return bool(overlap > 0.8 or agreement > 0.85 or min(overlap, agreement) > 0.6)


def seniority(component: Component) -> tuple[bool, int, float]:
    """Of two duplicates, the one with the lower value survives."""
    return component.id < 0, component.id, -component.evidence
