"""Simulated cortex under a two-photon microscope."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

from ranvier.pipeline import InputError
from ranvier.pipeline.parameters import require_positive

Array = NDArray[Any]
_MARGIN = 8  # pixels of tissue beyond the view, for motion to bring in
_RESTING_PHOTONS = 12.0
_GAIN, _OFFSET, _READ_NOISE = 20.0, 200.0, 8.0
_EVOKED_SPIKES = 3
_HALF_LIFE = 600.0  # seconds of bleaching


@dataclass
class TissueState:
    """All that changes from frame to frame."""

    calcium: Array
    evoked: Array
    """Spikes that stimuli have caused, which the next frame will show."""
    spikes: Array
    shift: tuple[float, float] = (0.0, 0.0)
    """Where the scene lay in the last frame, (y, x) in pixels."""
    glow: float = 0.0
    frames: int = 0


class VirtualTissue:
    """Ring-shaped cells that fire at random and when stimulated, in neuropil that moves and fades.

    >>> tissue = VirtualTissue(size=64, cells=5)
    >>> tissue.stimulate([tissue.centres[2]])
    (2,)
    >>> tissue.next_frame().shape, bool(tissue.state.spikes[2] >= 3)
    ((64, 64), True)
    """

    def __init__(
        self,
        size: int = 256,
        cells: int = 80,
        fps: float = 30.0,
        cell_diameter: float = 12.0,
        decay: float = 0.5,
        seed: int = 0,
    ) -> None:
        require_positive(size=size, cells=cells, fps=fps, cell_diameter=cell_diameter, decay=decay)
        self._size, self._fps, self._decay, self._seed = size, fps, decay, seed
        self._radius = cell_diameter / 2
        random = np.random.default_rng(seed)
        self.centres = _scatter(random, cells, size, cell_diameter)
        """[K, 2]: (y, x) in a frame with no shift."""
        side = size + 2 * _MARGIN
        shapes = [_draw_cell(random, at + _MARGIN, self._radius, side) for at in self.centres]
        self._footprints = sparse.vstack(shapes).T.tocsr()
        grain = ndimage.gaussian_filter(random.normal(size=(side, side)), cell_diameter / 6)
        self._neuropil = _RESTING_PHOTONS * np.exp(0.25 * grain / grain.std())
        self._rates = random.gamma(3, 0.12, cells)
        self._photons_per_spike = _RESTING_PHOTONS * random.uniform(0.3, 0.7, cells)
        self.state = TissueState(np.zeros(cells), np.zeros(cells, int), np.zeros(cells, int))

    def stimulate(self, targets: Iterable[Iterable[float]]) -> tuple[int, ...]:
        """Make the cells at these (y, x) of the last frame fire, or all of them if none is given.

        Returns the cells that were hit.
        """
        places = np.array([tuple(target) for target in targets]).reshape(-1, 1, 2)
        distances = np.linalg.norm(places - self.state.shift - self.centres, axis=2)
        hit = (distances <= self._radius).any(0) | (not len(places))
        self.state.evoked = self.state.evoked + _EVOKED_SPIKES * hit
        return tuple(np.flatnonzero(hit).tolist())

    def next_frame(self) -> NDArray[np.uint16]:
        last, step = self.state, 1 / self._fps
        random = np.random.default_rng([self._seed, last.frames])
        spikes = random.poisson(self._rates * step) + last.evoked
        calcium = last.calcium * math.exp(-step / self._decay) + spikes
        keep = math.exp(-step)  # motion and neuropil forget in a second
        wander = keep * np.array([*last.shift, last.glow])
        wander += math.sqrt(1 - keep**2) * random.normal(size=3)
        y, x, glow = wander.clip(2 - _MARGIN, _MARGIN - 2).tolist()
        self.state = TissueState(calcium, 0 * spikes, spikes, (y, x), glow, last.frames + 1)

        cells = self._footprints @ (0.5 * _RESTING_PHOTONS + self._photons_per_spike * calcium)
        scene = self._neuropil * (1 + 0.04 * glow) + cells.reshape(self._neuropil.shape)
        for offset in (_MARGIN - y, _MARGIN - x):
            whole, part = int(offset), offset % 1
            near, far = scene[whole:][: self._size], scene[whole + 1 :][: self._size]
            scene = (near + part * (far - near)).T
        photons = random.poisson(scene * 0.5 ** (last.frames * step / _HALF_LIFE))
        counts = _GAIN * photons + random.normal(_OFFSET, _READ_NOISE, photons.shape)
        return np.asarray(counts.clip(0, 65535), np.uint16)


def _scatter(random: np.random.Generator, count: int, size: int, diameter: float) -> Array:
    """One cell each in squares of a grid, moved about so that neighbours may touch."""
    across = int((size - diameter) // (1.2 * diameter))
    if max(across, 0) ** 2 < count:
        raise InputError(f"{count} cells of {diameter:g} pixels do not fit in {size}×{size}")
    squares = np.stack(np.divmod(random.permutation(across**2)[:count], across), 1)
    places = squares + 0.5 + random.uniform(-0.2, 0.2, squares.shape)
    return np.asarray(diameter / 2 + places * (size - diameter) / across)


def _draw_cell(random: np.random.Generator, centre: Array, radius: float, side: int) -> Any:
    reach = np.arange(-math.ceil(1.6 * radius), math.ceil(1.6 * radius) + 1)
    rows, columns = np.meshgrid(*(round(at) + reach for at in centre), indexing="ij")
    offsets = (rows - centre[0]) + 1j * (columns - centre[1])
    bulge = 0.08 * np.cos(2 * np.angle(offsets) + random.uniform(0, 2 * math.pi))
    distance = np.abs(offsets) / (radius * (random.uniform(0.85, 1.1) + bulge))
    weights = np.exp(-(distance**8)) - random.uniform(0.2, 0.6) * np.exp(-((2 * distance) ** 4))
    kept = (weights > 0.01) & (np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < side)
    where = np.zeros(kept.sum(), int), (rows * side + columns)[kept]
    return sparse.coo_array((weights[kept], where), (1, side * side))
