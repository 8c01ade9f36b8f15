"""Live calcium imaging: motion correction, online NMF, ΔF/F, spikes and triggers."""

from .background import Background as Background
from .bending import Bending as Bending
from .census import CellSelection as CellSelection
from .component import Component as Component
from .demixer import Demixer as Demixer
from .demixing import Demixing as Demixing
from .detection import Detector as Detector
from .dff import DeltaF
from .extractor import ActivityExtractor
from .footprints import Footprints as Footprints
from .footprints import Traces
from .inference import Inference as Inference
from .learner import Learner as Learner
from .motion import MotionCorrector, Registered
from .nmf import BinLearner as BinLearner
from .nmf import InlineLearner as InlineLearner
from .nmf import OnlineNMF
from .nodes import Demix, ExtractActivity, InferSpikes, LearnCells, Register
from .oasis import Oasis
from .path import FramePath as FramePath
from .shapes import Shape as Shape
from .template import Template as Template
from .trigger import Threshold as Threshold
from .trigger import Trigger

# Names that are not in `__all__` are here because recordings store them under this package.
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
