"""Cutting training crops out of labelled images, and what the network should say of them."""

import math

import numpy as np

from ..array_types import Image, OutImage, OutStack, Vector
from ..numba_tools.kernels import kernel


@kernel
def warp(
    image: Image, labels: Image, affine: Vector, image_out: OutImage, labels_out: OutImage
) -> None:
    """Output (y, x) reads `affine` [2, 3] times (y, x, 1). Outside the image both are 0."""
    height, width = image.shape
    for row in range(image_out.shape[0]):
        for column in range(image_out.shape[1]):
            y = affine[0] * row + affine[1] * column + affine[2]
            x = affine[3] * row + affine[4] * column + affine[5]
            if not (0 <= y < height - 1 and 0 <= x < width - 1):
                image_out[row, column] = labels_out[row, column] = 0
                continue
            top, left = int(y), int(x)
            down, right = y - top, x - left
            upper = image[top, left] * (1 - right) + image[top, left + 1] * right
            lower = image[top + 1, left] * (1 - right) + image[top + 1, left + 1] * right
            image_out[row, column] = upper * (1 - down) + lower * down
            labels_out[row, column] = labels[int(y + 0.5), int(x + 0.5)]


@kernel
def write_targets(labels: Image, out: OutStack) -> None:
    """Four planes: in an object, the direction (y, x) of its centre, and the pixel's weight."""
    height, width = labels.shape
    sums = np.zeros((int(labels.max()) + 1, 3))
    for y in range(height):
        for x in range(width):
            label = int(labels[y, x])
            sums[label, 0] += 1
            sums[label, 1] += y
            sums[label, 2] += x
    out[:3] = 0
    out[3] = 1
    for y in range(height):
        for x in range(width):
            label = int(labels[y, x])
            if not label:
                continue
            area = sums[label, 0]
            down, right = sums[label, 1] / area - y, sums[label, 2] / area - x
            length = max(math.sqrt(down * down + right * right), 1.5)
            out[0, y, x], out[1, y, x], out[2, y, x] = 1, down / length, right / length
            # A score counts objects, not pixels, so small ones weigh more. The background beside
            # them does too, or they would be drawn too large.
            weight = min(max(24 / math.sqrt(area), 0.6), 3.0)
            out[3, y, x] = weight
            for near_y in range(max(y - 2, 0), min(y + 3, height), 2):
                for near_x in range(max(x - 2, 0), min(x + 3, width), 2):
                    if not labels[near_y, near_x]:
                        out[3, near_y, near_x] = max(out[3, near_y, near_x], weight)
