"""The payload that a trigger sends to whatever stimulates."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stimulus:
    """A command to stimulate now. Its stamp is that of the frame which caused it."""

    targets: tuple[tuple[float, float], ...] = ()
    """Where to aim, as (y, x) in the pixels of that frame. Empty for a plain pulse."""
