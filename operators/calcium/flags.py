"""Telling the user when many frames are unusable."""

from dataclasses import dataclass

from ranvier.pipeline import notice

_BLOCK, _MANY = 200, 20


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
