"""Labelling points as ground, vegetation or building. Needs the `torch` extra."""

import os
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import weight_files
from ..array_types import Floats
from ..devices import Device
from ..torch_tools.devices import find_device
from ..torch_tools.weights import read_module, write_module
from .arrays import as_points, in_pieces
from .ground import find_ground
from .network import PointNetwork
from .pyramid import build_pyramid

__all__ = ["PointSegmenter"]

SHIPPED = Path(__file__).parent / "weights" / "aerial.npz"
_KIND = "point segmenter"
_PIECE, _MARGIN = 128.0, 12.0  # metres


class PointSegmenter:
    """Labels points by geometry alone, so a cloud needs no intensity, colour or return numbers."""

    def __init__(self, network: PointNetwork) -> None:
        self.network = network

    @classmethod
    def load(cls, weights: str | os.PathLike[str] | None = None, device: Device = "cpu") -> Self:
        """By default the shipped weights, for aerial tiles. Raises InputError for a bad file."""
        place = find_device(device)
        with weight_files.opened(Path(weights or SHIPPED), _KIND) as (settings, arrays):
            network = PointNetwork(settings["attention"])
            write_module(network, arrays)
        return cls(network.to(place))

    def save(self, path: str | os.PathLike[str]) -> None:
        settings = {"attention": self.network.attention}
        weight_files.save(Path(path), _KIND, (settings, read_module(self.network)))

    def __call__(self, points: ArrayLike) -> NDArray[np.int8]:
        """Each point's class: 0 ground, 1 vegetation, 2 building, or -1 if it is not finite."""
        xyz = as_points(points)
        heights = find_ground(xyz).height
        return in_pieces(self._label, np.column_stack([xyz, heights]), _PIECE, _MARGIN)

    def _label(self, rows: Floats) -> NDArray[np.int8]:
        labels = np.full(len(rows), -1, np.int8)
        if (usable := np.isfinite(rows).all(axis=1)).any():
            # Whole multiples of every voxel size, so that all pieces have the same grid.
            shift = (np.round(rows[usable.argmax(), :3] / 12) * 12).astype(np.float32)
            levels = build_pyramid(rows[usable, :3] - shift, rows[usable, 3])
            labels[usable] = self.network.classify(levels).cpu().numpy()
        return labels
