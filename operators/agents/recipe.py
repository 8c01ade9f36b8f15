"""What a team's training is told."""

import math
from dataclasses import dataclass

from ranvier.pipeline import InputError


@dataclass(frozen=True)
class Recipe:
    """The settings of a team's training. The fields are those of a TeamLearner."""

    cost: float
    listening: float = 0.3
    doubt: float = 0.02

    def __post_init__(self) -> None:
        for name in ("cost", "doubt"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be 0 or more, not {getattr(self, name)!r}")
        if not 0 < self.listening < 1:
            raise InputError(f"listening must be between 0 and 1, not {self.listening!r}")
