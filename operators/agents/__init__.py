"""Agents that learn when a message is worth its cost.

Only `TeamLearner` needs Torch, and loads it in its own process.
"""

from ranvier.pipeline.learning import TeamProgress

from .agent import GatedAgent, RealTimeAgent
from .batched import Channel, evaluate
from .learner import TeamLearner
from .model import TeamWeights

__all__ = [
    "Channel",
    "GatedAgent",
    "RealTimeAgent",
    "TeamLearner",
    "TeamProgress",
    "TeamWeights",
    "evaluate",
]
