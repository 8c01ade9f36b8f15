"""The operations on a whole frame, on images that stay on the GPU."""

import math
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray

from ...array_types import Floats, Ints
from ...numba_tools.cuda import Mirror
from ...numba_tools.threads import share_out
from ..kernels.filters import gaussian_taps
from ..kernels.frame_operations import DeviceImage, FrameOps, as_pixels
from . import frame_kernels as kernels

_BUSY_BLOCKS = 512  # few boxes are cut into parts, to give a large GPU this much to do


class CudaFrameOps(FrameOps):
    """The operations on a GPU. Allocating waits for it, so an output is reused after one frame."""

    def __init__(self) -> None:
        self._mirrors: dict[tuple[str, tuple[int, ...]], Mirror] = {}
        self._images: dict[tuple[str, tuple[int, ...]], DeviceImage] = {}

    def _as_image(self, pixels: NDArray[Any]) -> DeviceImage:
        is_narrow = pixels.dtype.kind in "iu" and pixels.dtype.itemsize <= 2
        if is_narrow:
            mirror = self._mirror("counts", pixels.shape, np.uint16)
        else:
            mirror = self._mirror("floats", pixels.shape, np.float32)
        share_out(len(pixels), pixels.size, _copy_rows, pixels, mirror.host)
        image = mirror.push()
        if is_narrow:
            counts, image = image, self._image("frame", pixels.shape)
            wrap = 1 << (15 if pixels.dtype.kind == "i" else 16)
            kernels.widen.blocks(len(pixels))(counts, wrap, image)
        return image

    def pixels_on_host(self, pixels: NDArray[Any], image: DeviceImage) -> NDArray[Any]:
        return as_pixels(pixels)

    def zeros(self, shape: tuple[int, ...]) -> DeviceImage:
        return cuda.to_device(np.zeros(shape, np.float32))

    def output(self, shape: tuple[int, ...]) -> DeviceImage:
        return self._image("output", shape)

    def floats(self, image: DeviceImage) -> DeviceImage:
        return image

    def on_host(self, image: DeviceImage) -> NDArray[Any]:
        host = self._mirror("rows", image.shape, np.float32).host
        image.copy_to_host(host)
        return host

    def correlate(
        self, image: DeviceImage, level: float, pattern: DeviceImage, boxes: Ints
    ) -> Floats:
        count = len(boxes)
        room = 1 << (count - 1).bit_length()  # so that few sizes of buffer serve every count
        parts = max(min(_BUSY_BLOCKS // room, image.size // room // 1024, 32), 1)
        sent = self._mirror("boxes", (room, 6), np.int64)
        sums = self._mirror("sums", (room, parts, 9), np.float32)
        sent.host[:count] = boxes
        launch = kernels.correlate.blocks(count * parts)
        launch(image, level, pattern, sent.push(), count, sums.device)
        return np.asarray(sums.pull()[:count].sum(1).reshape(count, 3, 3))

    def resample(
        self, image: DeviceImage, dy: float, dx: float, fill: DeviceImage, out: DeviceImage
    ) -> None:
        self.warp(image, np.array([[[dy]], [[dx]]], np.float32), fill, out)

    def warp(self, image: DeviceImage, field: Floats, fill: DeviceImage, out: DeviceImage) -> None:
        sent = self._mirror("field", field.shape, np.float32)
        sent.host[:] = field
        kernels.warp.blocks(len(image))(image, sent.push(), fill, out)

    def blend(self, target: DeviceImage, keep: float, image: DeviceImage, weight: float) -> None:
        kernels.blend.blocks(len(image))(target, keep, image, weight)

    def blur(self, image: DeviceImage, sigma: float) -> DeviceImage:
        taps, halfway = cuda.to_device(gaussian_taps(sigma)), self._image("halfway", image.shape)
        blurred = cuda.device_array(image.shape, np.float32)
        kernels.convolve.blocks(len(image))(image, taps, 1, halfway)
        kernels.convolve.blocks(len(image))(halfway, taps, 0, blurred)
        return blurred

    def taper_difference(self, image: DeviceImage, blurred: DeviceImage, reach: int) -> None:
        kernels.taper_difference.blocks(len(image))(image, blurred, reach)

    def _level_and_noise(self, image: DeviceImage, stride: int) -> tuple[float, float]:
        rows = -(-len(image) // stride)
        sums = self._mirror("levels", (rows, 2), np.float32)
        kernels.sum_rows.blocks(rows)(image, stride, sums.device)
        level, squares = (sum(part) / (rows * image.shape[1]) for part in sums.pull().T.tolist())
        return level, math.sqrt(squares / 2)

    def _mirror(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Mirror:
        if (name, shape) not in self._mirrors:
            self._mirrors[name, shape] = Mirror(shape, dtype)
        return self._mirrors[name, shape]

    def _image(self, name: str, shape: tuple[int, ...]) -> DeviceImage:
        if (name, shape) not in self._images:
            self._images[name, shape] = cuda.device_array(shape, np.float32)
        return self._images[name, shape]


def _copy_rows(first: int, last: int, pixels: NDArray[Any], pinned: NDArray[Any]) -> None:
    pinned[first:last] = pixels[first:last]
