"""What keeps a trigger from firing, and when there is enough of it to tell the user."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from ranvier.pipeline import Activity, notice

_PATIENCE = {"start-up": 30, "missing": 10, "lost": 1, "retired": 3, "flagged": 10, "above": 30}
"""In seconds of the stream, without its pauses. A retired cell is often accepted again soon."""
_CHECK_EVERY = 0.5
_NOT_FOUND = "Cell {} has not been found, so the trigger cannot fire."
_TEXTS = {
    "start-up": _NOT_FOUND,
    "missing": _NOT_FOUND,
    "lost": "Cell {} has been retired and has no trace, so the trigger cannot fire.",
    "retired": "Cell {} has been retired or merged into another, and the trigger still uses it.",
    "flagged": "Every frame is flagged, so the trigger cannot fire.",
    "above": "The signal stays at or above the threshold, so the trigger cannot fire again.",
}
_BLOCK, _MANY = 200, 20  # frames


@dataclass
class Obstacles:
    """Times each thing that keeps a trigger from firing, and raises a notice if one lasts."""

    _since: dict[tuple[str, int], float] = field(default_factory=dict)
    _due: float = -math.inf
    _last: float = math.inf
    _paused: float = 0.0

    def watch(self, activity: Activity, time: float, ids: list[int], is_armed: bool) -> None:
        """Call it with every frame."""
        period = 1 / (activity.fps or 1)
        if time - self._last > max(period, _CHECK_EVERY):
            self._paused += time - self._last - period
        self._last, time = time, time - self._paused
        if self._since:
            if is_armed:
                self._since.pop(("above", 0), None)
            if not activity.flagged:
                self._since.pop(("flagged", 0), None)
        if time >= self._due:
            self._due = time + _CHECK_EVERY
            self._since = {o: self._since.get(o, time) for o in _find(activity, ids, is_armed)}
            for (kind, cell), since in self._since.items():
                if time - since >= _PATIENCE[kind]:
                    notice(_TEXTS[kind].format(cell))


def tell_at_the_end(last: Activity, ids: list[int]) -> None:
    """However short the run was, the user should know why nothing fired."""
    for kind, cell in _find(last, ids, is_armed=True):
        if kind != "flagged":
            notice(_TEXTS[kind].format(cell))


def _find(activity: Activity, ids: list[int], is_armed: bool) -> Iterator[tuple[str, int]]:
    if activity.flagged:
        yield "flagged", 0
    elif not is_armed:
        yield "above", 0
    for cell in ids:
        if cell >= len(activity.dff):
            yield "missing" if len(activity.dff) else "start-up", cell
        elif math.isnan(activity.dff[cell]) or math.isnan(activity.centres[cell, 0]):
            yield "lost", cell
        elif activity.retired is not None and cell in activity.retired:
            yield "retired", cell


@dataclass
class FlagCount:
    """Counts flagged frames block by block, and raises a notice if a block has many."""

    _frames: int = 0
    _flagged: int = 0

    def add(self, flagged: bool, index: int) -> None:
        self._frames += 1
        self._flagged += flagged
        if flagged and self._flagged == _MANY:
            notice(
                f"{_MANY} of the {self._frames} frames up to frame {index} were flagged as blank, "
                "NaN or another scene. They repeat the last values, and fire no trigger.",
                topic="flagged",
            )
        if self._frames == _BLOCK:
            self._frames = self._flagged = 0
