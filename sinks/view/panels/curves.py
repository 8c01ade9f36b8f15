"""Learning curves, which cover the whole run in bounded memory."""

from collections.abc import Mapping

import numpy as np

from ranvier.pipeline import GraphDescription

from .base import Drawn, Panel, chart

_MOST_POINTS = 256


class Curve:
    """Each point is the mean of the same number of values, which doubles when it is full."""

    def __init__(self, x_label: str, names: list[str]) -> None:
        self._x_label = x_label
        self._names = names
        self._sums = np.zeros((_MOST_POINTS, 2 + len(names)))
        """The count, x, and each line's y."""
        self._each = 1
        self._added = 0

    def add(self, x: float, values: Mapping[str, float]) -> None:
        if self._added == self._each * _MOST_POINTS:
            halved = self._sums[::2] + self._sums[1::2]
            self._sums, self._each = np.vstack([halved, np.zeros_like(halved)]), 2 * self._each
        row = [1, x, *(values.get(name, np.nan) for name in self._names)]
        self._sums[self._added // self._each] += row
        self._added += 1

    def draw(self, label: str) -> Drawn:
        sums = self._sums[self._sums[:, 0] > 0]
        x, *lines = (sums[:, 1:] / sums[:, :1]).T
        return chart(x, dict(zip(self._names, lines, strict=True)), self._x_label, label)


class CurvesPanel(Panel):
    """Charts of a whole run, which a subclass's `take` adds to."""

    takes_every_message = True
    is_kept = True
    """What was learned is still of interest while a later run tries it out."""

    def setup(self, graph: GraphDescription) -> None:
        self.caption = ""
        self._curves: dict[str, Curve] = {}

    def add(self, label: str, x_label: str, x: float, values: Mapping[str, float]) -> None:
        if values:
            if label not in self._curves:
                self._curves[label] = Curve(x_label, list(values))
            self._curves[label].add(x, values)

    def draw(self) -> Drawn | None:
        charts = [curve.draw(label) for label, curve in self._curves.items()]
        return {"kind": "curves", "caption": self.caption, "charts": charts} if charts else None

    def _outlasts_its_run(self) -> bool:
        return self.is_kept and bool(self._curves)
