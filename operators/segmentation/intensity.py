"""From any frame to what the network sees: grey, objects bright, background near 0."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ranvier.pipeline import InputError

from ..array_types import Floats

Polarity = Literal["auto", "bright", "dark"]
"""Of the objects, against their background."""
_BLOCK = 4
_MOST_SAMPLED_ROWS = 256
_LEAST_RANGE = 8.0
"""In standard deviations of the noise, so that an empty field is not stretched into objects."""


def check_frame(pixels: NDArray[Any]) -> None:
    is_colour = pixels.ndim == 3 and pixels.shape[2] in (3, 4)
    if not (pixels.ndim == 2 or is_colour) or not pixels.size or pixels.dtype.kind not in "buif":
        raise InputError(
            "a frame must be numbers in rows by columns, with 3 or 4 colours last if it has any, "
            f"not {pixels.dtype} of shape {pixels.shape}"
        )


def to_grey(pixels: NDArray[Any]) -> Floats:
    """The mean of red, green and blue. Pixels that are NaN or infinite take the median."""
    check_frame(pixels)
    is_colour = pixels.ndim == 3
    grey: Floats = (pixels[..., 0] if is_colour else pixels).astype(np.float32, order="C")
    if is_colour:
        grey = (grey + pixels[..., 1] + pixels[..., 2]).astype(np.float32) / np.float32(3)
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(grey)).all():
        grey[~is_finite] = np.median(grey[is_finite]) if is_finite.any() else 0
    return grey


def level(pixels: NDArray[Any], polarity: Polarity = "auto") -> tuple[Floats, bool]:
    """The background at 0 and the objects near 1, and whether they were dark in the frame."""
    grey = to_grey(pixels)
    # Block means hide noise, and the ends are left out because hot pixels land there.
    means = np.sort(_block_means(grey), axis=None).astype(np.float64)
    means = means[2:-2] if len(means) > 64 else means
    is_dark = _looks_dark(pixels, means) if polarity == "auto" else polarity == "dark"
    if is_dark:
        means = means[::-1]
    low, high = means[len(means) // 100], means[-1 - len(means) // 400]
    # A lone object in a wide field does not reach the percentile.
    span = max(abs(high - low), abs(means[-1] - low) / 4, _LEAST_RANGE * _noise(grey)) or 1.0
    return (grey - np.float32(low)) * np.float32((-1 if is_dark else 1) / span), is_dark


def compress(levelled: Floats) -> Floats:
    """Keeps 0 and 1, and brings dim and very bright objects closer."""
    squeezed: Floats = np.arcsinh(levelled * np.float32(3)) / np.float32(np.arcsinh(3))
    return squeezed


def normalise(pixels: NDArray[Any], polarity: Polarity = "auto") -> Floats:
    """The same whatever the frame's gain, offset, bit depth or polarity."""
    return compress(level(pixels, polarity)[0])


def _looks_dark(pixels: NDArray[Any], ranked: NDArray[np.float64]) -> bool:
    """Objects are the long tail of the histogram. Where neither is long, as in crowded tissue, a
    picture in colour is taken for a stain, and a grey one for fluorescence."""
    apart = ranked - ranked[len(ranked) // 2]
    cubes = apart * apart * apart
    upper, lower = cubes[cubes > 0].sum(), -cubes[cubes < 0].sum()
    is_coloured = pixels.ndim == 3 and (pixels[::8, ::8, 0] != pixels[::8, ::8, 1]).any()
    return bool(lower > upper * (0.1 if is_coloured else 2))


def _block_means(grey: Floats) -> Floats:
    if min(grey.shape) < 4 * _BLOCK:
        return np.asarray(ndimage.uniform_filter(grey, _BLOCK))
    height, width = (size - size % _BLOCK for size in grey.shape)
    rows = grey[:height, :width].reshape(-1, _BLOCK, width).sum(axis=1)
    means: Floats = np.add.reduce([rows[:, n::_BLOCK] for n in range(_BLOCK)]) / _BLOCK**2
    return means


def _noise(grey: Floats) -> float:
    rows = grey[:: max(_BLOCK, len(grey) // _MOST_SAMPLED_ROWS)]
    steps = np.abs(np.diff(rows, axis=1))
    # For Gaussian noise, the median step between neighbours is 0.954 standard deviations.
    return float(np.median(steps)) / 0.954 if steps.size else 0.0
