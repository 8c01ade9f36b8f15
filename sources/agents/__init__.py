"""PettingZoo environments as a source, and batched tasks to train on. Needs the `agents` extra."""

from ranvier.pipeline.extras import require_extra

require_extra("agents", "pettingzoo")

from .catalogue import open_env, open_worlds  # noqa: E402
from .environment import TeamEnvironment  # noqa: E402

__all__ = ["TeamEnvironment", "open_env", "open_worlds"]
