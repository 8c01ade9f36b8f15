"""Finding, following and measuring nuclei and other compact objects in frames.

Needs the `torch` extra.
"""

from .. import torch_tools  # noqa: F401 - first, so that a missing extra is named
from .measuring import measure_objects
from .network import AttentionUNet
from .nodes import MeanFrame, MeasureObjects, Segment, TrackObjects
from .scores import Matches, match_objects
from .segmenter import Segmenter
from .tracking import ObjectTracker
from .trainer import SegmenterTrainer

__all__ = [
    "AttentionUNet",
    "Matches",
    "MeanFrame",
    "MeasureObjects",
    "ObjectTracker",
    "Segment",
    "Segmenter",
    "SegmenterTrainer",
    "TrackObjects",
    "match_objects",
    "measure_objects",
]
