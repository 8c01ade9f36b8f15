"""The last seconds of the cells' ΔF/F, with their spikes and the stimuli."""

from collections import deque

import numpy as np

from ranvier.pipeline import Activity, Stamp, Stimulus

from .base import Drawn, Panel, Wish

_SECONDS = 20.0
_FRAMES = 2048
_LANES, _MOST_PINNED = 10, 24
_STIMULI_KEPT = 1024


class TracesPanel(Panel):
    """Time is the frame's number over `fps` if that is known, and else the clock's.

    `picks` are as for `FramesPanel`, and `thresholds` names the nodes whose threshold is on ΔF/F.
    """

    def __init__(
        self,
        title: str,
        feeds: dict[str, str],
        fps: float | None,
        picks: list[tuple[str, str]],
        thresholds: list[str],
    ) -> None:
        super().__init__(title, feeds)
        self._fps = fps
        self._about = {"picks": picks, "thresholds": thresholds}
        self._count = 0
        self._began = 0.0
        self._seconds, self._stamped = np.zeros((2, _FRAMES))
        self._signals = np.zeros((_FRAMES, 2, 0), np.float32)
        """A ring of frames, by ΔF/F and spikes, by id."""
        self._ids = np.zeros(0, np.intp)
        self._stimuli: deque[float] = deque(maxlen=_STIMULI_KEPT)

    def activity(self, stamp: Stamp, activity: Activity) -> None:
        cells, row = len(activity.dff), self._count % _FRAMES
        if cells > self._signals.shape[2]:
            room = (0, 0), (0, 0), (0, 2 * cells - self._signals.shape[2])
            self._signals = np.pad(self._signals, room, constant_values=np.nan)
        self._fps = activity.fps or self._fps
        self._began = self._began if self._count else stamp.time
        self._seconds[row] = activity.index / self._fps if self._fps else stamp.time - self._began
        self._stamped[row] = stamp.time
        self._signals[row] = np.nan
        self._signals[row, :, :cells] = activity.dff, activity.spikes
        if activity.delay <= self._count and self._is_unbroken(activity.delay):
            self._signals[row - activity.delay, 1, :cells] = activity.settled_spikes
        self._ids = np.flatnonzero(np.isfinite(activity.dff))
        self._count += 1

    def stimulus(self, stamp: Stamp, _: Stimulus) -> None:
        self._stimuli.append(stamp.time)

    def _is_unbroken(self, frames: int) -> bool:
        row = self._count % _FRAMES
        span = self._seconds[row] - self._seconds[row - frames]
        return not self._fps or round(span * self._fps) == frames

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if not self._count:
            return None
        rows = np.arange(max(self._count - _FRAMES, 0), self._count) % _FRAMES
        end = self._seconds[rows[-1]]
        rows = rows[self._seconds[rows] >= end - _SECONDS]
        found = self._ids.tolist()
        pinned = [cell for cell in dict.fromkeys(wish.cells) if cell in found][:_MOST_PINNED]
        others = [cell for cell in found if cell not in pinned]
        room = max(_LANES - len(pinned), 2)
        first = room * (wish.page % max(-(-len(others) // room), 1))
        ids = pinned + others[first : first + room]
        dff, spikes = self._signals[rows[:, None], :, ids].transpose(2, 1, 0)
        stamped, seconds = self._stamped[rows], self._seconds[rows]
        stimuli = [time for time in self._stimuli if stamped[0] <= time <= stamped[-1]]
        return {
            "kind": "traces",
            "caption": f"{len(ids)} of {len(found)} cells" if found else "no cell found yet",
            **self._about,
            "span": (max(end - _SECONDS, 0), max(end, _SECONDS)),
            "seconds": (seconds - end).astype(np.float32),
            "end": end,
            "ids": ids,
            "dff": [*dff],
            "spikes": [*spikes],
            "stimuli": np.interp(stimuli, stamped, seconds).tolist(),
        }
