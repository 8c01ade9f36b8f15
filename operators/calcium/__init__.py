"""Live calcium imaging: motion correction, online NMF, ΔF/F, spikes and triggers."""

from .dff import DeltaF
from .footprints import Footprints, Traces
from .motion import MotionCorrector, Registered
from .nmf import OnlineNMF
from .nodes import Demix, InferSpikes, LearnCells, Register
from .oasis import Oasis
from .trigger import Threshold, Trigger

__all__ = [
    "DeltaF",
    "Demix",
    "Footprints",
    "InferSpikes",
    "LearnCells",
    "MotionCorrector",
    "Oasis",
    "OnlineNMF",
    "Register",
    "Registered",
    "Threshold",
    "Traces",
    "Trigger",
]
