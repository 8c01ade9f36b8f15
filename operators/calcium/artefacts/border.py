"""Leaving out a border of NaN or of one value, which a scanner or another program has left."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import notice

from ..kernels.filters import blur
from ..kernels.frame_operations import DeviceImage, as_pixels
from .profile_kernels import inside_border

Box = tuple[int, int, int, int]
"""Top, bottom, left and right."""
_REACH = 16  # pixels by which a program's border may grow; more rows than that are a gate's
_SMALLEST = 12  # pixels a side, of what is left
_CHANCE = 1e-9


@dataclass(eq=False)
class Border:
    """Finds each frame's border, which then counts as out of view.

    What the first frame's border covers is left out for good. The template knows nothing of that
    part, so it would flash whenever motion brought it into view.
    """

    first: Box | None = None
    now: Box | None = None
    """What the first frame and the last show, if they have a border."""
    _value: float = math.nan
    _is_told: bool = False

    def remove(self, pixels: NDArray[Any], is_first: bool, index: int) -> NDArray[Any]:
        """The frame with its outermost true pixels repeated, so that the border makes no edge."""
        if is_first:
            self.first, self._value = None, math.nan
        self.now = box = self._find(pixels, is_first)
        if box is None:
            return pixels
        (top, bottom, left, right), (height, width) = box, pixels.shape
        if not self._is_told:
            self._is_told = True
            notice(
                f"Frame {index} has a border that holds no image: {top} rows at the top, "
                f"{height - bottom} at the bottom, {left} columns on the left and {width - right} "
                "on the right. Such borders are left out, and no cell is found under them.",
                topic="border",
            )
        filled = self.filled(pixels)
        if not is_first:
            return filled
        # The template keeps this filling, so it must have no noise that could pass for detail.
        self.first, smooth = box, blur(np.ascontiguousarray(filled, np.float32), 4)
        smooth[top:bottom, left:right] = filled[top:bottom, left:right]
        return smooth

    def filled(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self.now is None:
            return pixels
        (top, bottom, left, right), (height, width) = self.now, pixels.shape
        widths = (top, height - bottom), (left, width - right)
        return np.pad(pixels[top:bottom, left:right], widths, "edge")

    def has_opened(self, shape: tuple[int, ...]) -> bool:
        """Whether the last frame shows far more than the first, which a gate must have cut."""
        if self.first is None:
            return False
        growth = np.subtract(self.now or _whole(shape), self.first) * (-1, 1, -1, 1)
        return bool(growth.max() > _REACH)

    def cover(
        self, moved: DeviceImage, template: DeviceImage, position: tuple[float, float]
    ) -> Box | None:
        """Put the template where a registered frame holds no image. Returns the rest."""
        if self.first is None and self.now is None:
            return None
        whole, dy, dx = _whole(moved.shape), round(position[0]), round(position[1])
        boxes = np.subtract([self.first or whole, self.now or whole], [[0] * 4, [dy, dy, dx, dx]])
        top, left = np.max(boxes, 0)[::2].tolist()
        bottom, right = np.min(boxes, 0)[1::2].clip(0).tolist()
        for part in _around((top, bottom, left, right), moved.shape):
            moved[part] = template[part]
        return top, bottom, left, right

    def clear(self, pattern: DeviceImage) -> None:
        """Keep the filling from placing a tile. It follows the tissue only along its edge."""
        if self.first is not None:
            for part in _around(self.first, pattern.shape):
                pattern[part] = np.float32(0)

    def _find(self, pixels: NDArray[Any], is_first: bool) -> Box | None:
        a, b, c, d = pixels.item(0, 0), pixels.item(0, -1), pixels.item(-1, 0), pixels.item(-1, -1)
        if pixels.dtype.kind != "f" and a != b and c != d and a != c and b != d:
            return None
        image, whole, value = as_pixels(pixels), _whole(pixels.shape), self._value
        if math.isnan(value):
            # A gate makes such rows too, so later on only columns tell a border's value.
            sides = [image[:, 0], image[:, -1], *[image[0], image[-1]] * is_first]
            value = next((float(s[0]) for s in sides if s[0] == s[-1] and not np.ptp(s)), value)
        top, bottom, left, right = box = inside_border(image, value)
        if box == whole or min(bottom - top, right - left) < _SMALLEST:
            return None
        inner = image[top:bottom, left:right]
        if (share := np.mean(inner[::4, ::4] == value)) ** min(image.shape) > _CHANCE:
            return None  # in dim light, a line can be without a photon
        if share > 0.1 and (inner == value).all(0).any():
            return None  # it is the ground of a scene without noise
        if not is_first:
            usual = self.first or whole
            top = usual[0] if top > usual[0] + _REACH else top
            bottom = usual[1] if bottom < usual[1] - _REACH else bottom
        self._value = value
        return top, bottom, left, right


def _around(box: Box, shape: tuple[int, ...]) -> list[tuple[slice, slice]]:
    """The parts of a frame that lie outside a box."""
    top, bottom, left, right = box
    parts = np.s_[:top, :], np.s_[bottom:, :], np.s_[:, :left], np.s_[:, right:]
    widths = top, shape[0] - bottom, left, shape[1] - right
    return [part for part, width in zip(parts, widths, strict=True) if width > 0]


def _whole(shape: tuple[int, ...]) -> Box:
    return 0, shape[0], 0, shape[1]
