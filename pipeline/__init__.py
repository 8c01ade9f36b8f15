"""Nodes, graphs, runs, and the payloads that sources, operators and sinks share."""

from .activity import Activity, Cells
from .activity import CellsUsed as CellsUsed
from .cloud import Boxes, Cloud, Tracks
from .errors import GraphError, InputError, NodeError, PayloadError, RanvierError, RecordingError
from .frame import Frame
from .graph import Graph
from .handlers import every, on
from .learning import GameState as GameState
from .learning import PolicyProgress as PolicyProgress
from .learning import Progress as Progress
from .learning import Tally as Tally
from .learning import TeamProgress as TeamProgress
from .metrics import EdgeStats, Fault, Histogram, NodeStats, Stats
from .node import Node
from .notices import Notice, notice
from .objects import Measurements, Segmentation
from .parameters import live
from .policies import Latest, Queue
from .ports import Input, Output
from .replicas import Merge as Merge
from .replicas import Split as Split
from .run import Run, launch
from .short_forms import Items, Map
from .stamp import Stamp
from .step import Step
from .stimulus import Stimulus
from .tap import Tap
from .worlds import Team as Team

# Names that are not in `__all__` are here because recordings store them under this package.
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
