"""Seeded two-photon tissue with all that can be mistaken for a cell body, as images and as bins."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, signal, sparse


@dataclass
class Scene:
    diameter: float
    centres: np.ndarray
    diameters: np.ndarray
    brightness: np.ndarray
    """Of each cell's cytoplasm over the neuropil."""
    resting: np.ndarray
    """The neuropil is about 1."""
    cells: sparse.csr_array
    others: sparse.csr_array
    """Dendrites and puncta."""
    seed: int

    def image(self, noise):
        random = np.random.default_rng([self.seed, 1])
        grain = noise * np.sqrt(self.resting) * random.standard_normal(self.resting.shape)
        return (self.resting + grain).astype(np.float32)

    def bins(self, count, noise=0.12, rate=0.1, amplitude=0.5, others=0.7, neuropil=0.05):
        """`rate` is in transients a bin, and the amplitudes are shares of the neuropil's light."""
        random, shape = np.random.default_rng([self.seed, 2]), self.resting.shape
        light = np.tile(self.resting.ravel(), (count, 1))
        for sources, height in ((self.cells, amplitude), (self.others, others)):
            number = sources.shape[0]
            spikes = random.poisson(rate * random.lognormal(0, 0.7, number), (count + 5, number))
            heights = height * random.lognormal(0, 0.5, number)
            light += heights * signal.lfilter([1], [1, -0.52], spikes, axis=0)[5:] @ sources
        modes = [1 + 0 * self.resting]
        modes += [0.2 * smooth(random, shape, k * self.diameter) for k in (0.2, 1, 1, 2, 2, 3, 3)]
        glow = np.tensordot(smooth(random, (count, len(modes)), (1, 0)), modes, 1)
        light = light.reshape(count, *shape) * np.exp(neuropil * glow)
        light += noise * np.sqrt(light) * random.standard_normal(light.shape, np.float32)
        return (100 + 200 * light).astype(np.float32)


def smooth(random, shape, sigma):
    spectrum = ndimage.fourier_gaussian(np.fft.fft2(random.standard_normal(shape)), sigma)
    field = np.fft.ifft2(spectrum).real
    return (field - field.mean()) / field.std()


def scene(seed, diameter=12.0, size=160, density=0.15, shown=1.0, clutter=1.0):
    """`density` is in cells to a square of one diameter. With `shown=0`, none shows at rest."""
    random, shape = np.random.default_rng(seed), (size, size)
    squares, optics = (size / diameter) ** 2, max(0.5, diameter * random.uniform(0.03, 0.07))
    y, x = np.indices(shape)

    def path(length, width):
        steps = max(round(2 * length), 1)
        turns = random.uniform(0, 7) + random.normal(0, 0.25 / diameter**0.5, steps).cumsum()
        places = 0.5 * np.array([np.sin(turns), np.cos(turns)]).cumsum(1)
        places = (places + random.uniform(0, size, (2, 1))).astype(int)
        drawn = np.zeros(shape, np.float32)
        np.add.at(drawn, tuple(places[:, ((places >= 0) & (places < size)).all(0)]), 1)
        if drawn.any():
            (box,) = ndimage.find_objects((drawn > 0).astype(np.int8))
            reach = round(4 * (width + optics))
            box = tuple(slice(max(s.start - reach, 0), s.stop + reach) for s in box)
            drawn[box] = ndimage.gaussian_filter(drawn[box], np.hypot(width, optics))
        return drawn / max(drawn.max(), 1e-9)

    def some(each):
        return range(random.poisson(clutter * each * squares * random.uniform(0.3, 1.7)))

    grain = random.uniform(0.04, 0.15) * smooth(random, shape, diameter * random.uniform(0.07, 0.2))
    resting = np.exp(grain + 0.15 * smooth(random, shape, 2 * diameter))
    centres = np.zeros((0, 2))
    for centre in random.uniform(0.3 * diameter, size - 0.3 * diameter, (5000, 2)):
        if len(centres) < density * squares and (np.hypot(*(centres - centre).T) > diameter).all():
            centres = np.vstack([centres, centre])
    diameters = diameter * random.lognormal(0, 0.12, len(centres))
    brightness = shown * random.uniform(0.25, 0.8) * random.lognormal(0, 0.7, len(centres))
    hollow, filled, cells = random.uniform(0.5, 0.72), random.uniform(0, 0.5), []
    for centre, across, bright in zip(centres, diameters, brightness, strict=True):
        box = tuple(slice(max(round(c - across), 0), round(c + across) + 1) for c in centre)
        offset = (y[box] - centre[0] + 1j * (x[box] - centre[1])) / (across / 2)
        waves = [np.cos(k * np.angle(offset) + random.uniform(0, 7)) for k in (1, 2, 3)]
        reach = np.abs(offset) / (1 + random.uniform(0, 0.18) * waves[1] + 0.05 * waves[2])
        body = np.clip((1 - reach) * across / 2 + 0.5, 0, 1)
        nucleus = np.clip((hollow - reach + 0.1 * waves[0]) * across / 2 + 0.5, 0, 1)
        nucleus *= random.uniform(0.6, 1) * (random.random() > filled)
        cytoplasm, nucleus = (
            ndimage.gaussian_filter(part, optics)
            for part in ((body - nucleus) * (1 + random.uniform(0, 0.3) * waves[0]), nucleus)
        )
        resting[box] *= 1 - min(shown, 1) * random.uniform(0, 0.5) * nucleus
        resting[box] += bright * cytoplasm
        cells.append(np.zeros(shape, np.float32))
        cells[-1][box] = cytoplasm
    others = [path(diameter * random.uniform(1, 8), 0.06 * diameter) for _ in some(0.1)]
    others += [path(0, diameter * random.uniform(0.04, 0.13)) for _ in some(0.25)]
    for other in others:
        resting += 0.4 * random.lognormal(0, 0.8) * other
    vessels = [path(0, diameter * random.uniform(0.15, 0.4)) for _ in some(0.05)]
    vessels += [path(10 * diameter, diameter * random.uniform(0.1, 0.5)) for _ in some(0.015)]
    for vessel in vessels:
        resting *= 1 - random.uniform(0.3, 0.8) * np.minimum(1.6 * vessel, 1) ** 2
    resting *= random.uniform(0.3, 1) ** (2 * ((y / size - 0.5) ** 2 + (x / size - 0.5) ** 2))
    cells, others = (sparse.csr_array(np.reshape(each, (-1, size**2))) for each in (cells, others))
    return Scene(diameter, centres, diameters, brightness, resting, cells, others, seed)
