"""Deciding which components are cells, which are duplicates, and which were noise."""

from dataclasses import dataclass, field

import numpy as np

from ...array_types import Ints
from .component import Component
from .shapes import is_cell_like, is_neurite_like

_ACCEPTED = 80  # evidence: one flash of 9 standard deviations, or four of 4.5
_WELL_SEEN = 400  # evidence from which a shape is known closely
_SLACK = 1.1
_PLAIN = 0.8  # narrows the limits of shape to those of a body that no tangle of neurites mimics
_HIGHEST_STANDARD = 25.0


@dataclass(eq=False)
class CellSelection:
    """The learner's components, which of them count as cells, and the ids of those."""

    components: list[Component] = field(default_factory=list)
    heirs: list[int] = field(default_factory=list)
    """For each id ever given, the id that answers for it: itself, unless it was merged."""

    def accept(self, component: Component) -> None:
        component.is_cell, component.strikes = True, 0
        if component.id < 0:
            component.id = len(self.heirs)
            self.heirs.append(component.id)

    def absorb(self, survivor: Component, duplicate: Component) -> None:
        self.components.remove(duplicate)
        if duplicate.id >= 0:
            self.heirs = [survivor.id if heir == duplicate.id else heir for heir in self.heirs]

    def judge(self, refined: list[Component], diameter: float) -> None:
        """Accept and retire. What is not a cell stays in the model, so that it fools no cell."""
        standard = self._standard(diameter)
        for component in refined:
            like_cell = is_cell_like(component.shape, diameter, _SLACK if component.is_cell else 1)
            component.strikes = 0 if like_cell else component.strikes + 1
        for c in self.components:
            if c.seeded:
                continue
            slack = _SLACK if c.is_cell else 1
            stands_out = c.peak * slack > standard or (
                c.evidence > _WELL_SEEN and is_cell_like(c.shape, diameter, _PLAIN * slack)
            )
            if c.is_cell:
                c.is_cell = c.strikes < 2 and c.evidence > _ACCEPTED / 2 and stands_out
            elif not c.strikes and c.evidence > _ACCEPTED and stands_out:
                self.accept(c)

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

    def _standard(self, diameter: float) -> float:
        """The flash that a cell of doubtful shape must have shown, given what neurites show.

        Where dendrites and axons abound, their blurred and tangled light also forms round blobs,
        about as bright as they are. Where under a fifth of the sources are neurites, it is 0.
        """
        peaks = sorted(c.peak for c in self.components if is_neurite_like(c.shape, diameter))
        rank = max(round(0.2 * len(self.components)), 4)
        return min(1.5 * peaks[-rank], _HIGHEST_STANDARD) if len(peaks) >= rank else 0.0


def quality(cell: Component) -> tuple[float, float, float]:
    """The `snr`, `shape_score` and `certainty` of `Cells`."""
    shape = cell.shape
    certainty = 1.0 if cell.seeded else cell.evidence / (cell.evidence + _ACCEPTED)
    return cell.peak, min(shape.fill, 1.0) * shape.short / shape.long, certainty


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
