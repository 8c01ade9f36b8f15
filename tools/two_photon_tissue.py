"""Two-photon tissue with known cells among neurites, as the learner's bins. Each seed gives
another preparation: its cell size, labelling, noise and clutter are drawn from wide ranges.

Lengths are in cell diameters unless they say otherwise, and times in bins of 0.65 decay times.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, sparse

STEPS = 3  # to a bin, so that a spike can fall anywhere in it


class Preparation(NamedTuple):
    bins: np.ndarray
    diameter: float
    """As a user would state it, in pixels."""
    footprints: np.ndarray
    """[cells, H, W]: the bodies in focus, without their dendrites."""
    traces: np.ndarray
    """[cells, bins], in which a silent cell is all zeros."""


def spread(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def field(rng, shape, sigma):
    """Smooth noise of unit variance."""
    spectrum = ndimage.fourier_gaussian(np.fft.rfftn(rng.standard_normal(shape)), sigma, shape[-1])
    values = np.fft.irfftn(spectrum, shape, range(len(shape)))
    return (values - values.mean()) / (values.std() + 1e-12)


def activity(rng, count, bins, rate, bursts):
    """Calcium in units of one spike. Some sources fire together."""
    steps = STEPS * bins
    drives = np.exp(rng.uniform(0, 1) * field(rng, (4, steps), (0, 2 * STEPS)))
    drives /= drives.mean(1, keepdims=True)
    rates = np.minimum(rate * rng.lognormal(0, 1.1, (count, 1)), 1.5) / STEPS
    spikes = rng.poisson(rates * drives[rng.integers(0, 4, count)]).astype(np.float32)
    spikes[spikes > 0] *= rng.lognormal(0, bursts, np.count_nonzero(spikes))
    slowness, groups = spread(rng, 0.6, 2.2), rng.integers(0, 4, count)
    for group, factor in enumerate((0.7, 0.9, 1.1, 1.5)):
        decay = np.exp(-0.65 / (STEPS * slowness * factor))
        spikes[groups == group] = signal.lfilter([1], [1, -decay], spikes[groups == group])
    return spikes.reshape(count, bins, STEPS).mean(2)


class Canvas:
    """Draws sources in a square field of view."""

    def __init__(self, rng, diameter, side):
        self.rng, self.diameter, self.side = rng, diameter, side
        self.focus = max(diameter * rng.uniform(0.02, 0.09), 0.35)
        self.stretch = rng.lognormal(0, 0.15)

    def place(self):
        beyond = 0.3 * self.diameter
        return self.rng.uniform(-beyond, self.side - 1 + beyond, 2)

    def body(self, centre, rings, irregular):
        """Its cytoplasm, and the whole room that it takes."""
        rng, (y, x) = self.rng, np.indices((self.side,) * 2) - centre[:, None, None]
        radius, turn = self.diameter / 2 * rng.lognormal(0, 0.12), rng.uniform(0, np.pi)
        is_cap = rng.random() < 0.5 * irregular  # the plane cuts only its top, which is a dome
        radius *= rng.uniform(0.7, 1.1) if is_cap else 1
        aspect = rng.lognormal(0, 0.07 + 0.07 * irregular)
        z = (y * self.stretch**0.5 + 1j * x / self.stretch**0.5) * np.exp(1j * turn) / radius
        z = z.real * aspect + 1j * z.imag / aspect
        near = abs(z) < 2.5
        z, waves = z[near], irregular * rng.normal(0, [[0.07], [0.04]], (2, 2))
        angle = np.angle(z)
        rim = 1 + sum(
            a * np.cos(k * angle) + b * np.sin(k * angle)
            for k, (a, b) in zip((3, 4), waves, strict=True)
        )
        room, light = np.zeros((2, self.side, self.side), np.float32)
        room[near] = light[near] = 0.5 - 0.5 * np.tanh((abs(z) / np.maximum(rim, 0.5) - 1) / 0.15)
        if is_cap:
            light[near] *= np.exp(-rng.uniform(0, 1.3) * abs(z) ** 2)
        elif rng.random() < rings:
            middle = complex(*rng.normal(0, 0.05 + 0.1 * irregular, 2))
            nucleus = 0.5 - 0.5 * np.tanh((abs(z - middle) - rng.uniform(0.4, 0.7)) / 0.15)
            light[near] *= 1 - rng.uniform(0.3, 0.95) * nucleus
        slope = complex(*rng.normal(0, 0.35 * irregular, 2))
        light[near] *= np.exp((z * slope).real + rng.normal(0, 0.2 * irregular, len(z)))
        depth = self.focus + self.diameter * rng.exponential(0.025 + 0.03 * is_cap)
        light, room = (ndimage.gaussian_filter(each, depth) for each in (light, room))
        return light / light.max(), room

    def stroke(self, image, start, heading, length, weight=1.0):
        """Add a winding, beaded line."""
        rng, count = self.rng, int(2 * length * self.diameter) + 1
        headings = heading + np.cumsum(rng.normal(0, 0.35 / self.diameter**0.5, count))
        path = start + 0.5 * np.cumsum(np.c_[np.sin(headings), np.cos(headings)], 0)
        wave = np.arange(count) / self.diameter * rng.uniform(2, 5) + rng.uniform(0, 7)
        beads = weight * np.exp(rng.uniform(0, 1.2) * np.sin(wave)) * np.hanning(count + 2)[1:-1]
        y, x = np.rint(path).astype(int).T
        inside = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < self.side)
        np.add.at(image, (y[inside], x[inside]), beads[inside])

    def neurite(self, puncta):
        """A bouton, a dendrite that crosses the plane, or an arbor that lies in it."""
        rng, start = self.rng, self.place()
        image = np.zeros((self.side,) * 2, np.float32)
        if rng.random() < puncta:
            self.stroke(image, start, rng.uniform(0, 7), rng.exponential(0.35))
            return self.seen(image, rng.uniform(0.02, 0.12))
        is_sharp = rng.random() < 0.75
        for _ in range(rng.integers(1, 6)):
            near = start + rng.normal(0, 0.9 * self.diameter, 2)
            length = rng.exponential(1.3) + (0 if is_sharp else 1.5)
            self.stroke(image, near, rng.uniform(0, 7), length, rng.lognormal(0, 0.5))
        width = rng.uniform(0.01, 0.09) if is_sharp else rng.uniform(0.1, 0.3)
        return self.seen(image, width) * min(0.06 / width, 1)  # out of focus, it is faint too

    def seen(self, image, width):
        rows, columns = np.flatnonzero(image.any(1)), np.flatnonzero(image.any(0))
        if not len(rows):
            return image
        sigma = np.hypot(self.focus, width * self.diameter)
        reach = int(3 * sigma) + 1
        box = tuple(slice(max(at[0] - reach, 0), at[-1] + reach + 1) for at in (rows, columns))
        sigmas = sigma / self.stretch**0.5, sigma * self.stretch**0.5
        image[box] = ndimage.gaussian_filter(image[box], sigmas, mode="constant")
        return image / image.max()

    def dendrites(self, centre):
        image = np.zeros((self.side,) * 2, np.float32)
        for heading in self.rng.uniform(0, 7, self.rng.integers(1, 5)):
            start = centre + 0.2 * self.diameter * np.array([np.sin(heading), np.cos(heading)])
            self.stroke(image, start, heading, self.rng.uniform(0.5, 2.5))
        return self.seen(image, self.rng.uniform(0.02, 0.08))

    def haze(self):
        """A cell far out of focus, or a tangle of fine branches that flash together."""
        rng, (y, x) = self.rng, np.indices((self.side,) * 2) - self.place()[:, None, None]
        z = (y + 1j * x) * np.exp(1j * rng.uniform(0, np.pi)) / self.diameter
        is_tangle = rng.random() < 0.6
        aspect = rng.lognormal(0, 0.4 if is_tangle else 0.1)
        size = spread(rng, 0.5, 2 if is_tangle else 1.2)
        image = np.exp(-((z.real * aspect) ** 2 + (z.imag / aspect) ** 2) / (2 * size**2))
        if is_tangle:
            grain = max(self.diameter * spread(rng, 0.06, 0.3), 0.6)
            image *= np.maximum(1 + rng.uniform(0.3, 1.5) * field(rng, image.shape, grain), 0)
        return image


def centres_apart(canvas, count, distance):
    centres = np.empty((0, 2))
    for _ in range(20 * count):
        centre = canvas.place()
        if len(centres) < count and (np.hypot(*(centres - centre).T) > distance).all():
            centres = np.vstack([centres, centre])
    return centres


def resting_neuropil(rng, canvas):
    shape, diameter = (canvas.side,) * 2, canvas.diameter
    grain = rng.uniform(0.03, 0.25) * field(rng, shape, max(diameter * rng.uniform(0.06, 0.2), 0.6))
    light = np.exp(grain + rng.uniform(0.05, 0.4) * field(rng, shape, 2 * diameter))
    for _ in range(rng.integers(0, 4)):
        vessel = np.zeros(shape, np.float32)
        canvas.stroke(vessel, canvas.place(), rng.uniform(0, 7), rng.uniform(0, 10))
        light *= 1 - 0.8 * np.minimum(2 * canvas.seen(vessel, rng.uniform(0.1, 0.4)), 1)
    return light


def prepare(seed, bins=150, width=8.0):
    """A preparation that is `width` diameters across."""
    rng = np.random.default_rng([2, seed])
    diameter = spread(rng, 5, 18)
    canvas, area = Canvas(rng, diameter, round(width * diameter)), width**2
    shape = (canvas.side,) * 2
    is_cluttered, irregular = rng.random() < 0.75, rng.uniform(0, 1.2)
    count = round(area * spread(rng, 0.1, 0.5))
    centres = centres_apart(canvas, count, diameter * rng.uniform(0.55, 1.0))
    rings = rng.uniform(0.3, 1)
    bodies, rooms = np.stack([canvas.body(centre, rings, irregular) for centre in centres], 1)
    count = len(centres)

    # A cell shows at rest by its own light and by the neuropil that it displaces, or not at all.
    shows = rng.random(count) < min(rng.uniform(0.1, 1.5), 1)
    hollow = (
        rng.choice([0, rng.uniform(0.2, 0.8)], p=[0.3, 0.7]) * shows * rng.uniform(0.6, 1, count)
    )
    neuropil = resting_neuropil(rng, canvas) * np.prod(1 - hollow[:, None, None] * rooms, 0)
    local = ndimage.gaussian_filter(neuropil, diameter)
    own = shows * spread(rng, 0.25, 1.2) * rng.lognormal(0, 0.5, count)
    resting = np.tensordot(own, bodies, 1) * local

    spike, rate, bursts = spread(rng, 0.15, 1.0), spread(rng, 0.01, 0.2), rng.uniform(0, 0.6)
    fires = rng.random(count) < min(rng.uniform(0.3, 1.3), 1)
    sizes = fires * spike * rng.lognormal(0, rng.uniform(0.3, 1.1), count)
    traces = sizes[:, None] * activity(rng, count, bins, rate, bursts)
    # An overfilled cell is bright at rest, and its light wanders and seldom comes back to rest.
    filled = fires & (rng.random(count) < rng.uniform(0, 0.2))
    wander = np.abs(field(rng, (count, bins), (0, spread(rng, 1.5, 8))))
    traces += (filled * sizes * rng.lognormal(0.3, 0.7, count))[:, None] * wander
    resting += np.tensordot(filled * rng.uniform(0, 2.5, count), bodies, 1) * local
    reach = is_cluttered * rng.uniform(0, 0.5)
    sources = [
        body + (reach * rng.random() * canvas.dendrites(centre) if rng.random() < 0.5 else 0)
        for body, centre in zip(bodies, centres, strict=True)
    ]
    courses = [traces]
    if is_cluttered:
        puncta, many = rng.uniform(0.3, 0.9), round(area * spread(rng, 0.4, 6))
        sources += [canvas.neurite(puncta) for _ in range(many)]
        sizes = spike * spread(rng, 0.6, 4) * rng.lognormal(0, 0.7, (many, 1))
        courses.append(sizes * activity(rng, many, bins, rate * spread(rng, 0.3, 1.5), bursts))
        shown = rng.uniform(0, 0.6) * rng.lognormal(0, 0.7, many) * (rng.random(many) < 0.3)
        resting += np.tensordot(shown, sources[count:], 1) * local
    many = round(area * spread(rng, 0.1, 1)) if is_cluttered else 1
    sources += [canvas.haze() for _ in range(many)]
    sizes = (
        spike
        * spread(rng, 0.05, 0.35)
        * (1 if is_cluttered else 0.3)
        * rng.lognormal(0, 0.5, (many, 1))
    )
    courses.append(sizes * activity(rng, many, bins, rate, bursts))
    sources = np.array(sources, np.float32).reshape(len(sources), -1)
    sources = sparse.csr_array(np.where(sources > 0.01, sources * np.float32(local.ravel()), 0))
    movie = (sources.T @ np.vstack(courses).astype(np.float32)).T
    movie = movie + glow_and_motion(rng, canvas, neuropil, resting, traces)
    movie += is_cluttered * spike * flicker(rng, canvas, bins) * np.float32(neuropil.ravel())
    movie *= np.float32(1 - rng.uniform(0, 0.25) * (1 - np.exp(-np.arange(bins) / 200)))[:, None]

    clarity = spread(rng, 5, 60)  # of a median spike, in standard deviations of one bin
    photons = (clarity / spike) ** 2 / (0.4 * diameter**2)
    stated = round(diameter * rng.lognormal(0, 0.1), 1)
    movie = detect(rng, photons * np.maximum(movie, 0).reshape(bins, *shape))
    if rng.random() < 0.4:  # motion correction fills the borders from its template
        border = rng.integers(1, max(round(diameter / 4), 1) + 1)
        movie[:, :, :border] = movie[:12, :, :border].mean(0)
    return Preparation(movie, max(stated, 4.0), bodies, traces)


def flicker(rng, canvas, bins):
    """Countless processes that are each too faint to see, in units of a cell's spike."""
    sigma = canvas.diameter * spread(rng, 0.2, 0.8)
    knots = np.arange(-sigma, canvas.side + sigma, 1.3 * sigma)
    bells = np.float32(np.exp(-0.5 * ((np.arange(canvas.side)[:, None] - knots) / sigma) ** 2))
    amounts = signal.lfilter(
        [1], [1, -0.6], rng.exponential(1, (bins, *bells.shape[1:] * 2)) ** 2, 0
    )
    amounts = np.float32(spread(rng, 0.004, 0.04) * (amounts - 5) / 7)
    return (bells @ amounts @ bells.T).reshape(bins, -1)


def glow_and_motion(rng, canvas, neuropil, resting, traces):
    """The light at rest, with the neuropil's glow and what motion correction leaves."""
    shape, diameter, bins = neuropil.shape, canvas.diameter, traces.shape[1]
    whole, glow = neuropil + resting, spread(rng, 0.01, 0.12)
    scale, patchy = diameter * spread(rng, 1, 5), glow * spread(rng, 0.1, 0.5)
    images = [glow * neuropil, *(patchy * neuropil * field(rng, shape, scale) for _ in range(10))]
    jitter = diameter * spread(rng, 0.002, 0.02)
    images += [jitter * slope for slope in np.gradient(whole)]
    shade = ndimage.gaussian_filter(neuropil, diameter / 4)  # vessels widen and narrow
    images.append(spread(rng, 0.002, 0.03) * diameter**2 * ndimage.laplace(shade) / 4)
    depth = whole - ndimage.gaussian_filter(whole, diameter / 3)
    depth = depth * field(rng, shape, diameter / 2) + 0.1 * field(rng, shape, diameter / 5)
    images.append(spread(rng, 0.01, 0.25) * depth)
    courses = field(rng, (len(images), bins), (0, rng.uniform(0.3, 2)))
    if rng.random() < 0.6:  # the neuropil belongs to cells, and has transients as they do
        spiky = np.vstack([traces.sum(0), activity(rng, 10, bins, 0.4, 0.5)])
        courses[:11] = (spiky - spiky.mean(1)[:, None]) / (spiky.std(1)[:, None] + 1e-9)
    courses[-1] = field(rng, (bins,), spread(rng, 0.5, 30))
    images = np.float32(images).reshape(len(images), -1)
    return np.float32(courses.T) @ images + np.float32(whole.ravel())


def detect(rng, light):
    """Shot and read noise, which resampling or the detector's bandwidth may have smoothed."""
    noise = rng.standard_normal(light.shape, np.float32)
    noise *= np.sqrt(light + np.float32(rng.exponential(0.2) * light.mean()))
    if rng.random() < 0.6:
        noise = ndimage.gaussian_filter(noise, (0, rng.uniform(0.2, 0.6), rng.uniform(0.2, 0.9)))
    if rng.random() < 0.2:  # interference on the scan lines
        rows = rng.standard_normal((*light.shape[:2], 1), np.float32) ** 3
        noise += np.float32(rng.uniform(0, 0.08) * noise.std()) * rows
    return np.asarray(light + noise, np.float32)
