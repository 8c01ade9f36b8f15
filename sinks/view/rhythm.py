"""When a live loop is between two frames, which is when a viewer's work costs it least."""

from collections import deque

from ranvier.pipeline import Stamp

_STAMPS_KEPT = 32
_NEEDED = 0.03  # seconds from sending a picture until a slow machine has drawn it


class Rhythm:
    """A live source's period and phase, as its recent stamps tell them."""

    def __init__(self) -> None:
        self.busy = 0.0
        """For how long after its acquisition the loop works on a frame."""
        self._stamps: deque[Stamp] = deque(maxlen=_STAMPS_KEPT)

    def note(self, stamp: Stamp) -> None:
        """Take any of one source's stamps. Those older than the newest tell nothing more."""
        if self._stamps and stamp.restarts > self._stamps[-1].restarts:
            self._stamps.clear()
        last = self._stamps[-1] if self._stamps else None
        if last is None or (stamp.seq > last.seq and stamp.time > last.time):
            self._stamps.append(stamp)

    def next_gap(self, time: float) -> float:
        """`time` if a long gap lies ahead, or else when the next gap opens, if that is soon."""
        stamps = self._stamps.copy()  # another thread may be noting one
        if len(stamps) < 2:
            return time
        first, last = stamps[0], stamps[-1]
        period = (last.time - first.time) / (last.seq - first.seq)
        wait = (last.time + self.busy - time) % period
        has_room = wait - self.busy >= _NEEDED
        return time if has_room or self.busy >= period else time + min(wait, 2 * _NEEDED)
