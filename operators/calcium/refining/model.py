"""A learner that is given footprints and keeps them, while it follows the background."""

from dataclasses import replace

import numpy as np

from ...array_types import Floats, Ints
from ..nmf.component import Component
from ..nmf.demixer import ROUND, STARTUP_BINS
from ..nmf.footprints import Footprints
from ..nmf.learner import Learner
from ..nmf.seeds import Seed


class _HoldingLearner(Learner):
    """A learner that refits the traces of its seeds, but not their shapes."""

    def _find_silent(self) -> list[Component]:
        return []  # a body that never fires has no light to keep out of the traces

    def _fit(self, component: Component) -> bool:
        if not component.seeded:
            return super()._fit(component)
        newest = (self.bins - 1) % len(self.ring)
        component.fit_trace(self._window, self.background.resting, newest)
        component.fresh = 0.0
        present = float(np.square(component.trace).sum()) / component.trace_noise**2
        component.evidence = component.past + present
        return True


class HeldModel:
    """Takes bins, and gives footprints that answer to the live run's ids.

    `seed_of` has the number of each id's seed, or -1. With `find_new`, the sources that the seeds
    leave unexplained are modelled too, under no id.
    """

    def __init__(
        self,
        seeds: list[Seed],
        seed_of: Ints,
        cell_diameter: float,
        decay: float,
        one_photon: bool,
        find_new: bool,
    ) -> None:
        self._seed_of, self._decay = seed_of, decay
        self._settings = cell_diameter, seeds, find_new, one_photon
        self._waiting: list[Floats] = []
        self._learner: Learner | None = None
        self.footprints: Footprints | None = None
        """None during the start-up."""

    def add(self, image: Floats) -> None:
        self._waiting.append(image.copy())
        if len(self._waiting) >= (ROUND if self._learner else STARTUP_BINS):
            self.learn()

    def learn(self) -> None:
        """From the bins that wait, however few."""
        bins, self._waiting = self._waiting, []
        if not bins:
            return
        if self._learner is None:
            self._learner = _HoldingLearner.start(np.stack(bins), *self._settings)
            self._learner.background.expect_decay(self._decay)
        own = self._learner.learn(bins)
        rows = np.append(own._rows, -1)[self._seed_of]
        centres = np.vstack([own._centres, np.full((1, 2), np.nan, np.float32)])[self._seed_of]
        self.footprints = replace(own, _rows=rows, _centres=centres, _retired=None)
