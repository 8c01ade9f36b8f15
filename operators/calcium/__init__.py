"""Live calcium imaging: motion correction, online NMF, ΔF/F, spikes and triggers."""

from .dff import DeltaF
from .extractor import ActivityExtractor
from .footprints import Traces
from .motion import MotionCorrector, Registered
from .nmf import OnlineNMF
from .nodes import Demix, ExtractActivity, InferSpikes, LearnCells, Register
from .oasis import Oasis
from .trigger import Trigger

__all__ = [
    "ActivityExtractor",
    "DeltaF",
    "Demix",
    "ExtractActivity",
    "InferSpikes",
    "LearnCells",
    "MotionCorrector",
    "Oasis",
    "OnlineNMF",
    "Register",
    "Registered",
    "Traces",
    "Trigger",
]
