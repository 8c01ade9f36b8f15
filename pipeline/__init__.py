"""Nodes, graphs, runs, and the payloads that sources, operators and sinks share."""

from .activity import Activity, Cells
from .cloud import Boxes, Cloud, Tracks
from .errors import GraphError, InputError, NodeError, PayloadError, RanvierError, RecordingError
from .frame import Frame
from .graph import Graph
from .handlers import every, on
from .metrics import EdgeStats, Fault, Histogram, NodeStats, Stats
from .node import Node
from .notices import Notice, notice
from .objects import Measurements, Segmentation
from .parameters import live
from .policies import Latest, Queue
from .ports import Input, Output
from .run import Run, launch
from .short_forms import Items, Map
from .stamp import Stamp
from .step import Step
from .stimulus import Stimulus
from .tap import Tap

__all__ = [
    "Activity",
    "Boxes",
    "Cells",
    "Cloud",
    "EdgeStats",
    "Fault",
    "Frame",
    "Graph",
    "GraphError",
    "Histogram",
    "Input",
    "InputError",
    "Items",
    "Latest",
    "Map",
    "Measurements",
    "Node",
    "NodeError",
    "NodeStats",
    "Notice",
    "Output",
    "PayloadError",
    "Queue",
    "RanvierError",
    "RecordingError",
    "Run",
    "Segmentation",
    "Stamp",
    "Stats",
    "Step",
    "Stimulus",
    "Tap",
    "Tracks",
    "every",
    "launch",
    "live",
    "notice",
    "on",
]
