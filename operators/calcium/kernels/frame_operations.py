"""Everything that the per-frame path does to a whole frame, on the CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...array_types import Floats, Ints
from ...numba_tools.threads import share_out
from . import filters, motion_kernels, warp_kernels

DeviceImage = Any
"""An image where the operations work: a NumPy array on the CPU, or an array on the GPU."""
_LEVEL_STRIDE = 4
_SAMPLE = 1 << 15  # pixels that are enough to tell a frame's level and noise


def as_pixels(pixels: NDArray[Any]) -> NDArray[Any]:
    """A frame as the CPU's kernels take it."""
    return np.ascontiguousarray(pixels, np.uint16 if pixels.dtype == np.uint16 else np.float32)


class FrameOps:
    """The whole-frame steps of motion correction and binning. A subclass runs them on a GPU."""

    def take(self, pixels: NDArray[Any]) -> tuple[DeviceImage, float, float]:
        """The frame as the other operations need it, its mean and its noise.

        The noise is NaN if a pixel is not finite.
        """
        image = self._as_image(pixels)
        # Whole numbers cannot be NaN, so some of their rows will do.
        stride = 1 if pixels.dtype.kind == "f" else max(pixels.size // _SAMPLE, 1)
        level, noise = self._level_and_noise(image, stride)
        return image, level, noise if math.isfinite(level + noise) else math.nan

    def pixels_on_host(self, pixels: NDArray[Any], image: DeviceImage) -> NDArray[Any]:
        """A frame as the CPU's kernels take it, given what `take` made of it."""
        return np.asarray(image)

    def level(self, image: DeviceImage) -> float:
        return self._level_and_noise(image, _LEVEL_STRIDE)[0]

    def _as_image(self, pixels: NDArray[Any]) -> DeviceImage:
        return as_pixels(pixels)

    def _level_and_noise(self, image: DeviceImage, stride: int) -> tuple[float, float]:
        return motion_kernels.level_and_noise(image, stride)

    def zeros(self, shape: tuple[int, ...]) -> DeviceImage:
        return np.zeros(shape, np.float32)

    def output(self, shape: tuple[int, ...]) -> DeviceImage:
        """Room for a registered frame."""
        return np.empty(shape, np.float32)

    def floats(self, image: DeviceImage) -> DeviceImage:
        """A registered frame as the kernels need it, also if another program made it."""
        return np.ascontiguousarray(image, np.float32)

    def on_host(self, image: DeviceImage) -> NDArray[Any]:
        """As a NumPy array, which the next call may overwrite."""
        return np.asarray(image)

    def correlate(
        self, image: DeviceImage, level: float, pattern: DeviceImage, boxes: Ints
    ) -> Floats:
        sums = np.empty((len(boxes), 3, 3), np.float32)
        top, bottom, left, right, _, _ = boxes[0].tolist()
        is_band = right - left == image.shape[1]
        correlate = motion_kernels.correlate if is_band else warp_kernels.correlate_tiles
        pixels = len(boxes) * (bottom - top) * (right - left)
        share_out(len(boxes), pixels, correlate, image, level, pattern, boxes, sums)
        return sums

    def resample(
        self, image: DeviceImage, dy: float, dx: float, fill: DeviceImage, out: DeviceImage
    ) -> None:
        share_out(len(image), image.size, motion_kernels.resample, image, dy, dx, fill, out)

    def warp(self, image: DeviceImage, field: Floats, fill: DeviceImage, out: DeviceImage) -> None:
        share_out(len(image), image.size, warp_kernels.warp, image, field, fill, out)

    def blend(self, target: DeviceImage, keep: float, image: DeviceImage, weight: float) -> None:
        share_out(len(image), image.size, motion_kernels.blend, target, keep, image, weight)

    def blur(self, image: DeviceImage, sigma: float) -> DeviceImage:
        return filters.blur(image, sigma)

    def taper_difference(self, image: DeviceImage, blurred: DeviceImage, reach: int) -> None:
        motion_kernels.taper_difference(image, blurred, reach)
