"""The kernels that fit and learn an image's background."""

import functools

import numpy as np

from ...array_types import Floats, Image, OutImage, Pairs, Stack
from ...numba_tools.kernels import kernel

COARSE = 4


@functools.lru_cache(maxsize=16)
def tents(length: int, spacing: int) -> Floats:
    """Knots by pixels: the weights of linear interpolation, with knots at least `spacing` apart."""
    knots = np.linspace(0, length - 1, max((length - 1) // spacing, 1) + 1)
    distance = np.abs(np.arange(length) - knots[:, None]) / knots[1]
    return np.asarray(np.maximum(1 - distance, 0), np.float32)


@kernel
def gather_knots(image: Image, texture: Image, down: Image, across: Image) -> Floats:
    """down @ (image * texture) @ across.T, for a `down` that is mostly zeros."""
    lines = np.zeros((len(down), image.shape[1]), np.float32)
    for y in range(image.shape[0]):
        row, grain = image[y], texture[y]
        for i in range(len(down)):
            weight = down[i, y]
            if weight:
                line = lines[i]
                for x in range(len(row)):
                    line[x] += weight * row[x] * grain[x]
    sums = np.empty((len(down), len(across)), np.float32)
    for i in range(len(down)):
        for j in range(len(across)):
            line, weights, total = lines[i], across[j], np.float32(0)
            for x in range(len(line)):
                total += line[x] * weights[x]
            sums[i, j] = total
    return sums


@kernel
def spread_knots(knots: Image, down: Image, across: Image) -> Floats:
    """down.T @ knots @ across, for a `down` that is mostly zeros."""
    lines = np.zeros((len(down), across.shape[1]), np.float32)
    for i in range(len(down)):
        for j in range(len(across)):
            line, weights, value = lines[i], across[j], knots[i, j]
            for x in range(len(line)):
                line[x] += value * weights[x]
    image = np.zeros((down.shape[1], across.shape[1]), np.float32)
    for y in range(len(image)):
        row = image[y]
        for i in range(len(down)):
            weight = down[i, y]
            if weight:
                line = lines[i]
                for x in range(len(row)):
                    row[x] += weight * line[x]
    return image


@kernel
def remove_background(
    image: Image, resting: Image, texture: Image, glow: Image, cells: Image, out: OutImage
) -> None:
    """out = image - resting - texture * glow - cells."""
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            out[y, x] = image[y, x] - resting[y, x] - texture[y, x] * glow[y, x] - cells[y, x]


@kernel
def adapt_background(
    residual: Image,
    coarse: Image,
    noise: float,
    glow: Image,
    rate: float,
    lasting_rate: float,
    fading: float,
    offset: float,
    resting: OutImage,
    lasting: OutImage,
    texture: OutImage,
    certainty: OutImage,
) -> None:
    """Move the resting image towards one more bin; refit the texture by recursive least squares.

    `fading` is the relative change of all the light, which bleaching applies to resting cells too.
    `coarse` is the residual's mean in squares of COARSE pixels. Where no wrong texture could
    explain it, as under a cell that has fallen silent, the texture learns nothing.
    """
    forgetting, dimmest, brightest = np.float32(0.999), np.float32(0.05), np.float32(5)
    nearby = np.zeros(residual.shape[1], np.float32)
    for y in range(residual.shape[0]):
        if not y % COARSE:
            line = coarse[min(y // COARSE, len(coarse) - 1)]
            for x in range(len(nearby)):
                nearby[x] = abs(line[min(x // COARSE, len(line) - 1)])
        for x in range(residual.shape[1]):
            error, level = residual[y, x], glow[y, x]
            resting[y, x] += rate * error + fading * (resting[y, x] - offset)
            old = lasting[y, x]
            lasting[y, x] = old + (lasting_rate * (resting[y, x] - old) + fading * (old - offset))
            level = level if nearby[x] < noise + abs(level) else np.float32(0)
            weight = forgetting * certainty[y, x] + level * level
            certainty[y, x] = weight
            texture[y, x] = min(max(texture[y, x] + level * error / weight, dimmest), brightest)


@kernel
def surrounds(image: Image, corners: Pairs, patches: Stack) -> Floats:
    """The image's mean in each patch's square, outside its footprint unless that fills it."""
    means, side = np.empty(len(patches), np.float32), np.uint64(patches.shape[1])
    for k in range(len(patches)):
        top, left = np.uint64(corners[k, 0]), np.uint64(corners[k, 1])
        total = outside = count = np.float32(0)
        for y in range(side):
            for x in range(side):
                value, is_outside = image[top + y, left + x], np.float32(patches[k, y, x] == 0)
                total += value
                outside += is_outside * value
                count += is_outside
        means[k] = outside / count if count else total / np.float32(side * side)
    return means
