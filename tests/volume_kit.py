"""A block of tissue, seen through a plane of focus that can move in depth."""

import numpy as np
from scipy import ndimage

MARGIN, DEPTH = 16, 40
DARK, GAIN = 200, 20


class Volume:
    """Round cells with dark nuclei in grainy neuropil. Lengths are in pixels, also in depth."""

    def __init__(self, size=96, diameter=12, cells=70, focus=2.5, grain=0.15, rest=0.6, seed=0):
        self.random = random = np.random.default_rng(seed)
        self.size, self.focus, side = size, focus, size + 2 * MARGIN
        texture = ndimage.gaussian_filter(random.normal(size=(DEPTH, side, side)), 1.5)
        self.neuropil = np.exp(1.5 * grain * texture / texture.std()).astype(np.float32)
        self.centres = random.uniform(0, [DEPTH, side, side], (cells, 3))
        self.radii = diameter / 2 * random.uniform(0.8, 1.2, cells)
        self.rest = rest * random.lognormal(0, 0.4, cells)
        self._planes = {}

    def plane(self, depth):
        """The neuropil and the cells' shapes at a depth from the middle."""
        depth = round(depth * 2) / 2
        if depth not in self._planes:
            slices = np.arange(DEPTH)
            weights = np.exp(-0.5 * ((slices - DEPTH / 2 - depth) / self.focus) ** 2)
            weights /= weights.sum()
            shapes = np.zeros((len(self.centres), *self.neuropil.shape[1:]), np.float32)
            for shape, (z, *centre), radius in zip(shapes, self.centres, self.radii, strict=True):
                box = tuple(slice(max(int(c - radius), 0), int(c + radius) + 2) for c in centre)
                y, x = (
                    np.arange(len(shape))[part] - c for part, c in zip(box, centre, strict=True)
                )
                far = np.sqrt((slices[:, None, None] - z) ** 2 + y[:, None] ** 2 + x**2) / radius
                shape[box] = np.tensordot(weights, (far < 1) - 0.8 * (far < 0.55), 1)
            self._planes = {depth: (np.tensordot(weights, self.neuropil, 1), shapes)}
        return self._planes[depth]

    def frames(self, count, depth=0, photons=8, rate=0.013, spike=0.4, drift=0):
        """All but `spike` may be given for each frame. `drift` is in the plane."""
        random, calcium = self.random, np.zeros(len(self.rest), np.float32)
        eagerness = random.lognormal(0, 0.6, len(calcium))
        settings = (np.broadcast_to(each, count) for each in (depth, photons, rate, drift))
        for z, light, chance, moved in zip(*settings, strict=True):
            calcium = 0.93 * calcium + spike * random.poisson(chance * eagerness)
            neuropil, shapes = self.plane(z)
            scene = neuropil + np.tensordot(np.float32(self.rest + calcium), shapes, 1)
            top, left = (MARGIN + np.round(moved + random.normal(0, 0.7, 2))).astype(int)
            seen = scene[top : top + self.size, left : left + self.size]
            counts = DARK + GAIN * random.poisson(light * seen) + random.normal(0, 8, seen.shape)
            yield counts.astype(np.uint16)
