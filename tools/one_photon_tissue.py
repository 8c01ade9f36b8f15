"""Seeded one-photon movies with ground truth, as a miniscope or an endoscope takes them.

`varied(seed)` draws the settings too; `simulate(Settings(...), seed)` takes yours.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, signal, sparse

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Settings:
    """Amounts of light are shares of the resting background, which is most of the light."""

    size: int = 128
    frames: int = 1000
    fps: float = 10.0
    decay: float = 0.5
    diameter: float = 10.0
    density: float = 0.7
    """Cells in focus to each square of one diameter."""
    rate: float = 0.08
    """A typical cell's transients a second."""
    amplitude: float = 0.03
    """A typical transient at a typical cell's centre."""
    spread: float = 0.5
    """The standard deviation of the logarithms of the cells' amplitudes."""
    synchrony: float = 0.2
    """The share of transients that come with a surge of the whole view."""
    halo: float = 0.15
    """The height of a cell's scattered light, against its peak."""
    haze: float = 0.15
    """Transients of cells out of focus and of neurites, against those of cells in focus."""
    surge: float = 0.02
    """The standard deviation of the whole view's brightness."""
    swell: float = 0.002
    """The same of local changes, at each of three scales from three diameters up."""
    grain: float = 0.0015
    """The same at each of three scales below a diameter, from countless faint processes."""
    vessels: int = 3
    flow: float = 0.02
    """How much passing blood cells change a vessel's shadow."""
    vignette: float = 0.4
    """The light lost in the corners."""
    bleaching: float = 0.05
    photons: float = 100_000.0
    """In a pixel and frame."""
    bits: int = 16
    offset: float = 0.05
    """The level of darkness, as a share of the range."""
    motion: float = 0.0
    """The standard deviation of the shifts, in pixels."""


@dataclass(frozen=True, eq=False)
class Tissue:
    """A movie, and the truth about its cells in focus that fired. Places are before motion."""

    settings: Settings
    movie: NDArray[Any]
    footprints: Floats
    """[K, H, W], each with a peak of 1, and without its scattered light."""
    centres: Floats
    traces: Floats
    """[K, T], at the footprint's peak, in the movie's units."""
    shifts: Floats
    """[T, 2]: how far the tissue had moved, (y, x)."""
    offset: float
    """The pixel value of darkness."""


def draw_settings(seed: int, **fixed: Any) -> Settings:
    random = np.random.default_rng([seed, 1])

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    amplitude = between(0.015, 0.12)
    drawn = Settings(
        fps=float(random.choice([10, 15, 20, 30])),
        decay=between(0.3, 1.0),
        diameter=between(7, 16),
        density=between(0.25, 1.1),
        rate=between(0.04, 0.2),
        amplitude=amplitude,
        synchrony=random.uniform(0, 0.5),
        halo=random.uniform(0.05, 0.3),
        haze=between(0.07, 0.3),
        surge=between(0.005, 0.05),
        swell=amplitude * between(0.03, 0.2),
        vessels=int(random.integers(0, 5)),
        flow=amplitude * between(0.3, 2),
        vignette=random.uniform(0.1, 0.8),
        bleaching=random.uniform(0, 0.12),
        photons=(between(2.5, 35) / amplitude) ** 2,
        bits=int(random.choice([8, 16])),
        offset=random.uniform(0, 0.12),
        motion=between(0.2, 2.0) * (random.random() < 0.5),
        grain=amplitude * between(0.015, 0.08),
        spread=random.uniform(0.4, 1.0),
    )
    return replace(drawn, **fixed)


def varied(seed: int, **fixed: Any) -> Tissue:
    """A movie whose settings are drawn from the seed, but for those that are given."""
    return simulate(draw_settings(seed, **fixed), seed)


def simulate(s: Settings, seed: int = 0) -> Tissue:
    random = np.random.default_rng([seed, 2])
    margin = int(np.ceil(3 * s.motion)) + 2 * (s.motion > 0)
    side = s.size + 2 * margin
    shadow, blood = _vessels(random, s, side)
    drive = _calcium(random.poisson(0.7 / s.fps, s.frames) * random.exponential(1, s.frames), s)

    area = (side / s.diameter) ** 2
    centres = _places(random, round(s.density * area), s.diameter, shadow)
    bodies = [_body(random, centre, s.diameter, side) for centre in centres]
    traces = s.amplitude * _activity(random, len(centres), drive, s)
    shapes = [b + s.halo * _unit(ndimage.gaussian_filter(b, 0.7 * s.diameter)) for b in bodies]
    shapes = [shape / (1 + s.halo) for shape in shapes]
    others = [_blurred_cell(random, s.diameter, side) for _ in range(round(1.5 * s.density * area))]
    others += [_neurite(random, s.diameter, side) for _ in range(round(1.5 * s.density * area))]
    haze = s.haze * s.amplitude * _activity(random, len(others), drive, s)
    sources = np.array([*shapes, *others], np.float32).reshape(-1, side * side)
    sources[sources < 0.004] = 0
    amounts = sparse.csr_array(np.vstack([traces, haze]).T.astype(np.float32))
    light = (amounts @ sources).reshape(-1, side, side)

    resting = 1 + sum(0.03 * _smooth(random, side, k * s.diameter) for k in (1, 3))
    glowing = random.exponential(0.4 * s.amplitude, len(shapes)) @ sources[: len(shapes)]
    light += (resting + glowing.reshape(side, side)).astype(np.float32)
    surge = s.surge * (drive - drive.mean()) / max(drive.std(), 1e-9)
    light += np.multiply.outer(surge, 1 + 0.2 * _smooth(random, side, 4 * s.diameter), dtype="f4")
    for scale in (1.2, 2.5, 5):
        light += s.swell * _field(random, s, side, scale * s.diameter, s.decay * scale**0.5)
    for scale in (0.12, 0.25, 0.5):
        light += s.grain * _field(random, s, side, scale * s.diameter, s.decay)
    if s.vessels:
        widening = 0.04 * _wander(random, (s.frames, 1, 1), 3 * s.fps)
        passing = s.flow * blood * _field(random, s, side, 0.2 * s.diameter, 0.3) * 0.25
        light *= 1 - shadow * (1 + widening) + passing
    light *= (1 - s.bleaching * np.linspace(0, 1, s.frames, dtype="f4"))[:, None, None]

    shifts = _wander(random, (s.frames, 2), 0.5 * s.fps) * np.float32(s.motion)
    shifts = np.clip(shifts - shifts[0], -3 * s.motion, 3 * s.motion)
    if s.motion:
        down, across = (_resampling(s.size, side, margin - shift) for shift in shifts.T)
        light = down @ light @ across.transpose(0, 2, 1)
    y, x = np.ogrid[: s.size, : s.size]
    middle = s.size * random.uniform(0.4, 0.6, 2)
    lens = (1 - s.vignette) ** (2 * ((y - middle[0]) ** 2 + (x - middle[1]) ** 2) / s.size**2)
    light *= (lens * (1 + 0.003 * random.standard_normal(lens.shape))).astype(np.float32)
    light += np.sqrt(np.maximum(light, 0) / s.photons) * random.standard_normal(light.shape, "f4")
    full = 255 if s.bits == 8 else 4095
    gain, offset = 0.55 * full, round(s.offset * full)
    movie = np.clip(np.rint(gain * light + offset), 0, full).astype(f"uint{s.bits}")

    view = np.s_[margin : margin + s.size]
    centres -= margin
    is_seen = ((centres >= 0) & (centres <= s.size - 1)).all(1) & traces.any(1)
    y, x = np.rint(centres[is_seen]).astype(int).T
    scales = gain * lens[y, x] * (1 - shadow[view, view][y, x])
    footprints = np.array(bodies, np.float32).reshape(-1, side, side)[is_seen][:, view, view]
    seen = (scales[:, None] * traces[is_seen]).astype(np.float32)
    return Tissue(s, movie, footprints, centres[is_seen], seen, shifts, offset)


def _unit(image: Floats) -> Floats:
    return image / image.max()


def _smooth(random: np.random.Generator, side: int, sigma: float) -> Floats:
    bells = _bells(side, sigma)
    return bells @ random.standard_normal((bells.shape[1],) * 2, "f4") @ bells.T


def _bells(side: int, sigma: float) -> Floats:
    """Pixels by knots, such that white knots give a smooth field of unit variance."""
    knots = np.arange(-2 * sigma, side + 2 * sigma, 1.3 * sigma)
    bells = np.exp(-0.5 * ((np.arange(side)[:, None] - knots) / sigma) ** 2)
    return (bells / np.linalg.norm(bells, axis=1, keepdims=True)).astype(np.float32)


def _wander(random: np.random.Generator, shape: tuple[int, ...], frames: float) -> Floats:
    """Noise of unit variance that forgets in that many frames, along the first axis."""
    keep, steps = np.exp(-1 / frames), random.standard_normal(shape, "f4")
    steps[1:] *= np.sqrt(1 - keep**2)
    return signal.lfilter(np.float32([1]), np.float32([1, -keep]), steps, axis=0)


def _field(random: np.random.Generator, s: Settings, side: int, sigma: float, tau: float) -> Floats:
    bells = _bells(side, sigma)
    return bells @ _wander(random, (s.frames, *(bells.shape[1],) * 2), tau * s.fps) @ bells.T


def _calcium(spikes: NDArray[Any], s: Settings) -> Floats:
    time = np.arange(1, round(6 * s.decay * s.fps) + 1) / s.fps
    pulse = np.exp(-time / s.decay) - np.exp(-time / (0.15 * s.decay))
    return signal.lfilter(_unit(pulse), 1, spikes).astype(np.float32)


def _activity(random: np.random.Generator, count: int, drive: Floats, s: Settings) -> Floats:
    onsets = np.maximum(np.diff(drive, prepend=0), 0)
    chance = 1 - s.synchrony + s.synchrony * onsets / max(onsets.mean(), 1e-9)
    events = random.poisson(s.rate / s.fps * random.lognormal(0, 0.6, (count, 1)) * chance)
    sizes = random.lognormal(0, s.spread, (count, 1)) * random.lognormal(-0.2, 0.5, events.shape)
    return _calcium(np.minimum(events, 2) * sizes, s)


def _places(random: np.random.Generator, count: int, diameter: float, shadow: Floats) -> Floats:
    """Cells at different depths overlap, but few are seen through a vessel."""
    places = np.zeros((0, 2), np.float32)
    for place in random.uniform(0, len(shadow) - 1, (20 * count, 2)).astype(np.float32):
        is_clear = shadow[round(place[0]), round(place[1])] < random.uniform(0.02, 0.12)
        if is_clear and (np.hypot(*(places - place).T) > 0.5 * diameter).all():
            places = np.vstack([places, place])
        if len(places) == count:
            break
    return places


def _ellipse(
    random: np.random.Generator, centre: Floats, long: float, short: float, side: int
) -> Floats:
    """Each pixel's squared distance from the centre, in units of the axes."""
    y, x = np.arange(side, dtype="f4")[:, None] - centre[0], np.arange(side, dtype="f4") - centre[1]
    angle = random.uniform(0, np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return ((cos * y + sin * x) / long) ** 2 + ((cos * x - sin * y) / short) ** 2


def _body(random: np.random.Generator, centre: Floats, diameter: float, side: int) -> Floats:
    """A filled body with a soft edge, whose width at half height is about 0.7 diameters."""
    radius, stretch = 0.36 * diameter * random.lognormal(0, 0.14), random.uniform(1, 1.3)
    squared = _ellipse(random, centre, radius * stretch, radius / stretch, side)
    return np.exp2(-np.minimum(squared ** random.uniform(0.65, 1.4), 60))


def _blurred_cell(random: np.random.Generator, diameter: float, side: int) -> Floats:
    blur = random.uniform(1.8, 5)
    radius, centre = 0.36 * diameter * blur, random.uniform(0, side, 2).astype(np.float32)
    return 2.2 / blur * np.exp2(-np.minimum(_ellipse(random, centre, radius, radius, side), 60))


def _neurite(random: np.random.Generator, diameter: float, side: int) -> Floats:
    long, short = diameter * random.uniform(0.5, 1.5), diameter * random.uniform(0.1, 0.22)
    centre = random.uniform(0, side, 2).astype(np.float32)
    return 0.6 * np.exp2(-np.minimum(_ellipse(random, centre, long, short, side), 60))


def _vessels(random: np.random.Generator, s: Settings, side: int) -> tuple[Floats, Floats]:
    """The share of the light that vessels absorb, and where blood is seen to flow, from 0 to 1."""
    shadow, blood = np.zeros((2, side, side), np.float32)
    for _ in range(s.vessels):
        heading = random.uniform(0, 2 * np.pi) + 0.5 * _smooth(random, 3 * side, side / 4)[0]
        path = np.cumsum([np.sin(heading), np.cos(heading)], 1)
        path += random.uniform(0, side, (2, 1)) - path[:, [3 * side // 2]]
        inside = np.rint(path[:, ((path >= 0) & (path <= side - 1)).all(0)]).astype(int)
        is_off = np.ones((side, side), bool)
        is_off[tuple(inside)] = False
        width = s.diameter * random.uniform(0.2, 0.7)
        profile = np.exp(-(np.minimum(ndimage.distance_transform_edt(is_off) / width, 4) ** 3))
        profile = ndimage.gaussian_filter(profile, 0.1 * s.diameter)
        shadow = np.maximum(shadow, random.uniform(0.04, 0.22) * profile)
        blood = np.maximum(blood, random.uniform(0.3, 1) * profile)
    return shadow.astype(np.float32), blood.astype(np.float32)


def _resampling(size: int, side: int, starts: Floats) -> Floats:
    """For each frame, the matrix of cubic interpolation at `size` places from its start."""
    whole, matrices = np.floor(starts).astype(int), np.zeros((len(starts), size, side), np.float32)
    frames, places = np.ogrid[: len(starts), :size]
    for tap in (-1, 0, 1, 2):
        d = np.abs(starts - whole - tap)
        weight = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
        matrices[frames, places, np.minimum(places + whole[:, None] + tap, side - 1)] += weight[
            :, None
        ]
    return matrices
