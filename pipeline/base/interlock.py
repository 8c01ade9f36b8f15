"""This process's actuators, so that a signal can make them safe whatever their handlers do."""

import threading
from typing import Protocol


class Interlocked(Protocol):
    """A device's output. Other threads than the node's call these methods, which never raise."""

    def hold(self, reason: str) -> None:
        """Go safe, and refuse commands for this reason until `release`.

        Returns once the output is safe and that is logged, or after 3 s at most.
        """

    def release(self) -> None:
        """Take commands again."""


class Interlock:
    """The outputs of one worker. It is held for as long as any reason stands."""

    def __init__(self) -> None:
        self._outputs: list[Interlocked] = []
        self._reasons: list[tuple[str, object]] = []
        """Each with its holder, so that one does not release what another still needs."""
        self._lock = threading.Lock()

    def add(self, output: Interlocked) -> None:
        with self._lock:
            self._outputs.append(output)
            if self._reasons:
                output.hold(self._reasons[0][0])

    def remove(self, output: Interlocked) -> None:
        with self._lock:
            self._outputs.remove(output)

    def hold(self, reason: str, holder: object = None) -> None:
        """Make every output safe, all at once, so that a stuck one delays no other."""
        with self._lock:
            if (reason, holder) not in self._reasons:
                self._reasons.append((reason, holder))
            holding = [
                threading.Thread(target=output.hold, args=[reason], daemon=True)
                for output in self._outputs
            ]
            for thread in holding:
                thread.start()
            for thread in holding:
                thread.join()

    def release(self, reason: str, holder: object = None) -> None:
        with self._lock:
            if (reason, holder) in self._reasons:
                self._reasons.remove((reason, holder))
                if not self._reasons:
                    for output in self._outputs:
                        output.release()
