"""Agents that learn when a message is worth its cost.

Only training needs Torch, so its class is in the module `trainer`.
"""

from ranvier.pipeline.learning import TeamProgress

from .agent import GatedAgent, RealTimeAgent
from .batched import Channel, evaluate, play
from .learner import TeamLearner
from .model import TeamWeights
from .recipe import Recipe

__all__ = [
    "Channel",
    "GatedAgent",
    "RealTimeAgent",
    "Recipe",
    "TeamLearner",
    "TeamProgress",
    "TeamWeights",
    "evaluate",
    "play",
]
