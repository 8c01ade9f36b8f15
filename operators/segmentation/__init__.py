"""Finding, following and measuring nuclei and other compact objects in frames.

Needs the `torch` extra.
"""

from ranvier.pipeline.base.extras import require_extra

require_extra("torch", "torch")

from .measuring import measure_objects  # noqa: E402
from .network import AttentionUNet  # noqa: E402
from .nodes import MeanFrame, MeasureObjects, Segment, TrackObjects  # noqa: E402
from .scores import Matches, match_objects  # noqa: E402
from .segmenter import Segmenter  # noqa: E402
from .tracking import ObjectTracker  # noqa: E402
from .trainer import SegmenterTrainer  # noqa: E402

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
