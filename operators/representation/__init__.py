"""Learning what matters in a stream of frames without labels, and playing from it.

Needs the `torch` extra.
"""

from ranvier.pipeline.base.extras import require_extra

require_extra("torch", "torch")

from ranvier.pipeline.payloads.learning import GameState, PolicyProgress, Progress  # noqa: E402

from .encoder import Encoder  # noqa: E402
from .encoder import EncoderWeights as EncoderWeights  # noqa: E402
from .encoder import Layer as Layer  # noqa: E402
from .frame_encoder import Features, FrameEncoder  # noqa: E402
from .learner import EncoderLearner  # noqa: E402
from .online_probe import OnlineProbe  # noqa: E402
from .policy import Decision as Decision  # noqa: E402
from .policy import Policy, PolicyLearner  # noqa: E402
from .policy import PolicyWeights as PolicyWeights  # noqa: E402
from .trainer import Trainer  # noqa: E402

# Names that are not in `__all__` are here because recordings store them under this package.
__all__ = [
    "Encoder",
    "EncoderLearner",
    "Features",
    "FrameEncoder",
    "GameState",
    "OnlineProbe",
    "Policy",
    "PolicyLearner",
    "PolicyProgress",
    "Progress",
    "Trainer",
]
