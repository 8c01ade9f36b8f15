"""An animal's breaths as a Ranvier stream."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Breath:
    """One whole breath. Its stamp is that of the sample with which the next one began."""

    duration: float
    """In seconds."""
    peak_flow: float
