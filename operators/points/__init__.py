"""Point clouds: crop, voxel grid, ground, clusters, tracks and a learned segmenter.

Nothing here loads Torch until a `SegmentPoints` is set up.
"""

from .clusters import find_clusters, fit_boxes
from .cropping import crop
from .ground import Ground, find_ground
from .nodes import Crop, FindClusters, FindGround, SegmentPoints, TrackBoxes, VoxelGrid
from .tracking import BoxTracker
from .voxels import Voxels, voxel_grid

__all__ = [
    "BoxTracker",
    "Crop",
    "FindClusters",
    "FindGround",
    "Ground",
    "SegmentPoints",
    "TrackBoxes",
    "VoxelGrid",
    "Voxels",
    "crop",
    "find_clusters",
    "find_ground",
    "fit_boxes",
    "voxel_grid",
]
