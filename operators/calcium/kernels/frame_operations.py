"""Every pass that the per-frame path makes over a whole frame, as the CPU makes it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...numba_tools.kernels import Floats, Ints
from ...numba_tools.threads import share_out
from . import filters, motion_kernels, warp_kernels

Held = Any
"""An image in the memory that the passes work in: a NumPy array here, and else on the GPU."""
LEVEL_STRIDE = 4
_SAMPLE = 1 << 15  # pixels that are enough to tell a frame's level and noise


class Passes:
    def take(self, pixels: NDArray[Any]) -> tuple[Held, float, float]:
        """The frame as the other passes need it, its mean and its noise.

        The noise is NaN if a pixel is not finite.
        """
        image = np.ascontiguousarray(pixels, np.uint16 if pixels.dtype == np.uint16 else np.float32)
        level, noise = motion_kernels.level_and_noise(image, self.stride(pixels))
        return image, level, noise if math.isfinite(level + noise) else math.nan

    @staticmethod
    def stride(pixels: NDArray[Any]) -> int:
        """Whole numbers cannot be NaN, so some of their rows will do."""
        return 1 if pixels.dtype.kind == "f" else max(pixels.size // _SAMPLE, 1)

    def level(self, image: Held) -> float:
        return motion_kernels.level_and_noise(image, LEVEL_STRIDE)[0]

    def zeros(self, shape: tuple[int, ...]) -> Held:
        return np.zeros(shape, np.float32)

    def output(self, shape: tuple[int, ...]) -> Held:
        """Room for a registered frame."""
        return np.empty(shape, np.float32)

    def floats(self, image: Held) -> Held:
        """A registered frame as the kernels need it, also if another program made it."""
        return np.ascontiguousarray(image, np.float32)

    def on_host(self, image: Held) -> NDArray[Any]:
        """As a NumPy array, which the next call may overwrite."""
        return np.asarray(image)

    def correlate(self, image: Held, level: float, pattern: Held, boxes: Ints) -> Floats:
        sums = np.empty((len(boxes), 3, 3), np.float32)
        top, bottom, left, right, _, _ = boxes[0].tolist()
        is_band = right - left == image.shape[1]
        correlate = motion_kernels.correlate if is_band else warp_kernels.correlate_tiles
        pixels = len(boxes) * (bottom - top) * (right - left)
        share_out(len(boxes), pixels, correlate, image, level, pattern, boxes, sums)
        return sums

    def resample(self, image: Held, dy: float, dx: float, fill: Held, out: Held) -> None:
        share_out(len(image), image.size, motion_kernels.resample, image, dy, dx, fill, out)

    def warp(self, image: Held, field: Floats, fill: Held, out: Held) -> None:
        share_out(len(image), image.size, warp_kernels.warp, image, field, fill, out)

    def blend(self, target: Held, keep: float, image: Held, weight: float) -> None:
        share_out(len(image), image.size, motion_kernels.blend, target, keep, image, weight)

    def blur(self, image: Held, sigma: float) -> Held:
        return filters.blur(image, sigma)

    def taper_difference(self, image: Held, blurred: Held, reach: int) -> None:
        motion_kernels.taper_difference(image, blurred, reach)
