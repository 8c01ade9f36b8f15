"""Finding how far an image lies from a template, as a whole and tile by tile."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from ...array_types import Floats, Ints
from ..kernels.frame_operations import DeviceImage, FrameOps
from ..kernels.motion_kernels import joint_summit, moved, summits

_LONGEST_CLIMB = 6
_LONGEST_TILE_CLIMB = 4
_BAND = 32  # rows
_GOLDEN = (math.sqrt(5) - 1) / 2


class Match(NamedTuple):
    """Where a frame lies from the template, in pixels, and how clearly."""

    y: float
    x: float
    strength: float
    """The height of the correlation peak, in units of what white noise of 1 would give."""


def tiles(shape: tuple[int, ...], rows: int, columns: int) -> Ints:
    """Boxes for `correlate` that cover a frame, row by row."""
    down, across = (
        np.linspace(0, side, count + 1).round()
        for side, count in zip(shape, (rows, columns), strict=True)
    )
    boxes = np.zeros((rows, columns, 6), np.int64)
    boxes[..., 0], boxes[..., 1] = down[:-1, None], down[1:, None]
    boxes[..., 2], boxes[..., 3] = across[:-1], across[1:]
    return boxes.reshape(-1, 6)


def bands(shape: tuple[int, ...], height: int = _BAND) -> Ints:
    return tiles(shape, max(shape[0] // height, 1), 1)


def some_of(count: int, share: float) -> Ints:
    """That share of the numbers below `count`, and eight at least, spread with no period."""
    scattered = np.argsort(np.arange(count) * _GOLDEN % 1)
    return np.sort(scattered[: max(math.ceil(share * count), 8)])


@dataclass(eq=False)
class Template:
    """The reference image that frames are registered to, cut into boxes."""

    pattern: DeviceImage
    """The mean image without its noise, and without the coarse changes that activity brings."""
    boxes: Ints
    """Its parts. Each is moved by its last two numbers."""
    chosen: Ints
    """The boxes that place a frame as a whole."""
    norms: Floats
    biases: Floats
    """Where the mean image itself peaks: the edges of a small view pull the peak aside."""
    sharpnesses: Floats
    """The peak's curvature over its height, per square pixel. These three have a row for each
    box, and a last one for the chosen together."""

    @classmethod
    def of(
        cls, ops: FrameOps, pattern: DeviceImage, mean: DeviceImage, boxes: Ints, chosen: Ints
    ) -> Self:
        energy, sums = (
            np.concatenate([each, each[chosen].sum(0, keepdims=True)])
            for each in (
                ops.correlate(pattern, 0, pattern, boxes),
                ops.correlate(mean, ops.level(mean), pattern, boxes),
            )
        )
        peaks = np.where(sums[:, 1, 1] > 0, sums[:, 1, 1], np.nan)
        sides = sums[:, 0, 1] + sums[:, 2, 1] + sums[:, 1, 0] + sums[:, 1, 2]
        biases = summits(sums)[:, :2] * (peaks > 0)[:, None]
        sharpnesses = np.nan_to_num(2 - sides / (2 * peaks))
        return cls(pattern, boxes, chosen, np.sqrt(energy[:, 1, 1]), biases, sharpnesses)

    def climb(
        self,
        ops: FrameOps,
        image: DeviceImage,
        level: float,
        start: tuple[float, float],
        limit: int,
    ) -> Match:
        """The correlation peak that is uphill from `start`. Its strength is 0 if none is near."""
        y, x = round(start[0]), round(start[1])
        came_from = None
        for _ in range(_LONGEST_CLIMB):
            if max(abs(y), abs(x)) > limit:
                break
            sums = ops.correlate(image, level, self.pattern, moved(self.boxes, self.chosen, y, x))
            dy, dx, step_y, step_x, height = joint_summit(sums)
            onward = y + int(step_y), x + int(step_x)
            if onward in ((y, x), came_from):  # midway between two pixels, each points to the other
                norm, (bias_y, bias_x) = float(self.norms[-1]), self.biases[-1].tolist()
                strength = max(height, 0.0) / norm if norm else 0.0
                return Match(y + dy - bias_y, x + dx - bias_x, strength)
            came_from, (y, x) = (y, x), onward
        return Match(*start, 0.0)

    def search(self, ops: FrameOps, image: DeviceImage, level: float, limit: int) -> Match:
        """The highest peak within `limit` pixels, judged on the middle of a large image."""
        sides = [min(side, max(256, 4 * limit)) for side in image.shape]
        rows, columns = (
            slice((n - m) // 2, (n + m) // 2) for n, m in zip(image.shape, sides, strict=True)
        )
        spectrum = scipy.fft.rfft2(ops.on_host(image[rows])[:, columns] - np.float32(level))
        spectrum *= scipy.fft.rfft2(ops.on_host(self.pattern[rows])[:, columns]).conj()
        offsets = np.arange(-limit, limit + 1)
        surface = scipy.fft.irfft2(spectrum, sides)[np.ix_(offsets, offsets)]
        y, x = divmod(int(surface.argmax()), len(offsets))
        return self.climb(ops, image, level, (y - limit, x - limit), limit)

    def climb_each(
        self, ops: FrameOps, image: DeviceImage, level: float, starts: Floats
    ) -> tuple[Floats, Floats]:
        """As `climb`, for every box by itself: the peaks' places [n, 2] and their strengths."""
        boxes, places = self.boxes.copy(), starts.copy()
        boxes[:, 4:] = np.round(starts)
        heights, climbing = np.zeros(len(boxes), np.float32), np.arange(len(boxes))
        for _ in range(_LONGEST_TILE_CLIMB):
            sums = ops.correlate(image, level, self.pattern, boxes[climbing])
            found = summits(sums)
            is_there = ~found[:, 2:].any(1)
            there = climbing[is_there]
            places[there] = boxes[there, 4:] + found[is_there, :2] - self.biases[there]
            heights[there] = sums[is_there, 1, 1]
            boxes[climbing, 4:] += found[:, 2:].astype(np.int64)
            climbing = climbing[~is_there]
            if not len(climbing):
                break
        heights /= self.norms[:-1].clip(1e-30)
        return places, heights.clip(0)
