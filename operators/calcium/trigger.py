"""Deciding when to stimulate."""

import math
from dataclasses import dataclass
from typing import Literal

from ranvier.pipeline import Activity, Input, InputError, Node, Output, Stimulus, live, on

Ids = int | tuple[int, ...] | list[int]


@dataclass
class Threshold:
    """Fires when a value rises to the threshold, and then not again for the refractory time.

    >>> crossed = Threshold()
    >>> [crossed(value, time, 1.0, 0.5) for time, value in enumerate([0, 2, 2, 0, 2])]
    [False, True, False, False, True]
    """

    _armed: bool = True
    _fired_at: float = -math.inf

    def __call__(self, value: float, time: float, threshold: float, refractory: float) -> bool:
        """NaN never fires, and leaves the state as it is."""
        if value < threshold:
            self._armed = True
        elif value >= threshold and self._armed and time - self._fired_at >= refractory - 1e-9:
            self._armed, self._fired_at = False, time
            return True
        return False


class Trigger(Node):
    """Sends a stimulus when a cell, or the mean of an ensemble, rises to the threshold.

    It is silent on flagged frames, and while any of its cells or targets has not been found.
    """

    cells: Ids = live(0)
    threshold: float = live(0.3)
    refractory: float = live(0.5)
    """In seconds."""
    targets: Ids = live(())
    """The cells to aim at. Without any, it is a plain pulse."""
    signal: Literal["dff", "spikes"] = "dff"
    fps: float | None = None
    """If given, time is counted in frames, as it must be for a file that is read at full speed."""
    activity = Input[Activity]()
    stimuli = Output[Stimulus]()

    def __post_init__(self) -> None:
        ids = _as_list(self.cells) + _as_list(self.targets)
        if not _as_list(self.cells) or not all(hasattr(i, "__index__") and i >= 0 for i in ids):
            raise InputError("cells needs at least one id, and ids are whole numbers from 0")
        if not 0 <= self.refractory < math.inf:
            raise InputError(f"refractory must be zero or more seconds, not {self.refractory}")
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise InputError(f"fps must be a positive number, not {self.fps}")

    def setup(self) -> None:
        self._crossed = Threshold()

    @on(activity)
    def decide(self, activity: Activity) -> None:
        cells, targets = _as_list(self.cells), _as_list(self.targets)
        if activity.flagged or max(cells + targets) >= len(activity.dff):
            return
        dy, dx = activity.shift
        aims = activity.centres[targets] - (0 if activity.warp is None else activity.warp[targets])
        places = tuple((y - dy, x - dx) for y, x in aims.tolist())
        if any(math.isnan(y) for y, _ in places):
            return
        value = sum(getattr(activity, self.signal)[cells].tolist()) / len(cells)
        time = activity.index / self.fps if self.fps else self.stamp.time
        if self._crossed(value, time, self.threshold, self.refractory):
            self.stimuli.send(Stimulus(places))

    def snapshot(self) -> Threshold:
        return self._crossed

    def restore(self, state: Threshold) -> None:
        self._crossed = state


def _as_list(ids: Ids) -> list[int]:
    return list(ids) if isinstance(ids, tuple | list) else [ids]
