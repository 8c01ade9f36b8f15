"""Telling whether a movie is the one that a live run analysed."""

import numpy as np

from ranvier.pipeline import Activity, InputError

from ..nmf.footprints import Traces

_FRAMES, _STEPS, _FEWEST_STEPS = 50, 1000, 100
_ALIKE = 0.65  # of the steps. Half agree by chance, and nearly all if the frames are the same.
_BRIGHTER = 0.1


class OtherMovie(InputError):
    """The frames are not those that the live run analysed."""


class Agreement:
    """Compares new traces with the live ones, a stretch at a time.

    Another trial of the same view has the same cells, and may have the same responses. It does not
    have the same noise, so what counts is whether the traces step the same way in each frame.
    """

    def __init__(self) -> None:
        self._last = np.zeros((2, 0), np.float32)
        self._span: list[int] = []
        self._sums = np.zeros(4)

    def add(self, traces: Traces, live: Activity) -> None:
        count = min(len(traces.values), len(live.traces))
        both, last = np.array([traces.values[:count], live.traces[:count]]), self._last
        self._last = both
        if not count or both.shape != last.shape:
            return
        ways = np.nan_to_num(np.sign(both - last).prod(0))
        self._sums[:2] += np.count_nonzero(ways), np.count_nonzero(ways > 0)
        if not (traces.fluorescence is None or live.fluorescence is None or live.offset is None):
            light = live.fluorescence[:count]
            gaps = traces.fluorescence[:count] - light
            sizes = np.abs(light) + np.abs(light - live.offset)
            self._sums[2:] += np.nansum(gaps), np.nansum(sizes + 0 * gaps)
        self._span.append(live.index)
        if len(self._span) >= _FRAMES and self._sums[0] >= _STEPS:
            self.judge()

    def judge(self) -> None:
        """Raises OtherMovie if the frames since the last call disagree."""
        steps, alike, gap, size = self._sums
        if steps >= _FEWEST_STEPS:
            frames = f"frames {self._span[0]} to {self._span[-1]}"
            if alike < _ALIKE * steps:
                raise OtherMovie(f"{frames} do not give the live run's traces")
            if abs(gap) > _BRIGHTER * size:
                raise OtherMovie(f"{frames} have other pixel values than the live run saw")
        self._span, self._sums = [], 0 * self._sums
