"""Gymnasium environments and Atari games as sources. Needs the `games` extra."""

from ranvier.pipeline.base.extras import require_extra

require_extra("games", "gymnasium", "ale_py")

from ranvier.pipeline import Tally  # noqa: E402

from .atari import AtariGame  # noqa: E402
from .environment import Environment  # noqa: E402
from .random_agent import RandomAgent  # noqa: E402

__all__ = ["AtariGame", "Environment", "RandomAgent", "Tally"]
