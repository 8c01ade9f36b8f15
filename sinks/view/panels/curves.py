"""Learning curves, which cover the whole run in bounded memory."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from ranvier.pipeline import Stamp
from ranvier.pipeline.agents import Episode
from ranvier.pipeline.payloads.learning import (
    GameState,
    PolicyProgress,
    Progress,
    Tally,
    TeamProgress,
)

from .base import Drawn, Panel, Wish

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
        x, *lines = (sums[:, 1:] / sums[:, :1]).T.astype(np.float32)
        return {
            "label": label,
            "x_label": self._x_label,
            "x": x,
            "names": self._names,
            "lines": lines,
        }


class CurvesPanel(Panel):
    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        super().__init__(title, feeds)
        self._curves: dict[str, Curve] = {}
        self._caption = ""
        self._games = 0

    def progress(self, _: Stamp, progress: Progress) -> None:
        self._caption = f"{progress.updates} updates on {progress.frames} frames"
        self._add("loss", "updates", progress.updates, progress.losses)
        self._add("information, nats", "updates", progress.updates, progress.information)

    def policy(self, _: Stamp, progress: PolicyProgress) -> None:
        self._caption = f"{progress.updates} updates"
        self._add("entropy, nats", "updates", progress.updates, {"entropy": progress.entropy})

    def state(self, _: Stamp, state: GameState) -> None:
        share = 100 * fmean(state.accuracy.values())
        self._caption = f"{share:.0f}% decoded"
        self._add("state decoded, %", "steps", state.index, {"mean": share})

    def tally(self, _: Stamp, tally: Tally) -> None:
        for score in tally.finished.values():
            self._games += 1
            self._caption = f"{self._games} games"
            self._add("score", "steps", tally.steps, {"score": score})

    def episode(self, _: Stamp, episode: Episode) -> None:
        self._caption = f"episode {episode.number}"
        for name, score in episode.scores.items():
            self._add(name, "episodes", episode.number, {name: score})

    def team(self, _: Stamp, progress: TeamProgress) -> None:
        self._caption = f"{progress.updates} updates, with exploration"
        for name, score in (progress.scores | {"share sent": progress.sent_share}).items():
            self._add(name, "steps", progress.steps, {name: score})

    def outlasts_its_run(self) -> bool:
        """What was learned is still of interest while it is being tried out."""
        return bool(self._curves) and "episode" not in self.feeds.values()

    def _add(self, label: str, x_label: str, x: float, values: Mapping[str, float]) -> None:
        if values:
            if label not in self._curves:
                self._curves[label] = Curve(x_label, list(values))
            self._curves[label].add(x, values)

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        charts = [curve.draw(label) for label, curve in self._curves.items()]
        return {"kind": "curves", "caption": self._caption, "charts": charts} if charts else None
