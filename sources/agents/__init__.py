"""PettingZoo environments as a source, and batched tasks to train on. Needs the `agents` extra."""

from ranvier.pipeline.base.extras import require_extra

require_extra("agents", "pettingzoo")

from .catalogue import open_env, open_worlds  # noqa: E402
from .environment import EpisodeState as EpisodeState  # noqa: E402
from .environment import TeamEnvironment  # noqa: E402

# Names that are not in `__all__` are here because recordings store them under this package.
__all__ = ["TeamEnvironment", "open_env", "open_worlds"]
