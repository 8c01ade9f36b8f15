"""Undoing a lasting step in the laser's power, or in the detector's gain or offset."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import notice

from ...array_types import Floats
from .screen import LASTING

_HALF = 6  # frames; a step has lasted once two such halves agree
_SAME_SCENE = 0.75  # as a correlation without the noise
_SAME_GAIN = 0.1
_NOISIER = 1.04


@dataclass(eq=False)
class Steps:
    """Scales frames back to the light before a step, so that all that was learned still holds.

    The frames after a step are flagged. If they go on showing the same tissue at one level, their
    profile is fitted to the usual one.
    """

    gain: float = 1.0
    shift: float = 0.0
    noise: float = 0.0
    """Of the last frame that was of use."""
    _held: int = 0
    _halves: list[Floats] = field(default_factory=list)
    _noise: float = 0.0

    def undo(self, pixels: NDArray[Any]) -> NDArray[Any]:
        if self.gain == 1 and not self.shift:
            return pixels
        scaled: Floats = np.multiply(pixels, self.gain, dtype=np.float32)
        scaled += np.float32(self.shift)
        return scaled

    def let_go(self, noise: float) -> None:
        """Call it for each frame that is of use."""
        self._held, self.noise = 0, noise

    def hold(
        self,
        profile: Floats,
        noise: float,
        usual: Floats,
        template: Callable[[], Floats],
        index: int,
        is_hinted: bool,
    ) -> float | None:
        """Take a flagged frame. If it ends a step, returns how much noisier frames are now."""
        if self._held % _HALF == 0:
            self._halves = [*(self._halves[-1:] if self._held else []), np.zeros_like(profile)]
            self._noise = 0.0
        self._halves[-1] += profile / _HALF
        is_same = profile == usual  # as what is out of view is, which tells nothing
        self._halves[-1][is_same.all(0) | is_same.all(1, keepdims=True)] = np.nan
        self._held, self._noise = self._held + 1, self._noise + noise / _HALF
        if self._held % _HALF or len(self._halves) < 2:
            return None
        is_seen = np.isfinite(self._halves[0] + self._halves[1])
        seen = np.ix_(is_seen.any(1), is_seen.any(0))
        profiles = [each[seen] for each in (usual, *self._halves)]
        if min(profiles[0].shape) < 2:
            return None
        before, first, second = (float(each.mean()) for each in profiles)
        level = (first + second) / 2
        if abs(second - first) > 0.4 * abs(level - before):
            return None
        if (fit := _fit_gain([*profiles, template()[seen]])) is None:
            return None
        gain, error = fit
        is_same = abs(gain - 1) < _SAME_GAIN + 3 * error
        # Stray light brings shot noise with it, and may be a long stimulus.
        is_stray = is_same and level > before and self._noise > _NOISIER * self.noise
        if is_hinted and gain > 1 and not is_same:
            return None  # it is the response to the pulse
        if (is_stray or is_hinted) and self._held < LASTING - 2 * _HALF:
            return None
        gain = 1.0 if is_same else gain
        change = f"rose or fell evenly, by {(level - before) / self.gain:+.4g}"
        notice(
            f"The light {change if is_same else f'changed by a factor of {gain:.2g}'} at frame "
            f"{index + 1 - self._held}, and stayed so. From frame {index + 1} on, frames are "
            "scaled back to the light before it, and so are the traces.",
            topic="step",
        )
        self.gain, self.shift = self.gain / gain, before + (self.shift - level) / gain
        left = abs(before - (before - self.shift) / self.gain)
        if abs(self.gain - 1) < _SAME_GAIN and left < 0.2 * abs(level - before) / max(gain, 1):
            self.gain, self.shift = 1.0, 0.0  # it is as it was at first
        self._held = 0
        return self._noise / gain / (self.noise or self._noise)


def _fit_gain(profiles: list[Floats]) -> tuple[float, float] | None:
    """From the usual profile to the next two, with its error. None unless both show its tissue.

    Each is projected on the last, the template's, whose noise and activity are not theirs.
    """
    before, one, other, scene = (
        (each - each.mean(0) - each.mean(1, keepdims=True) + each.mean()).ravel().astype(float)
        for each in profiles
    )
    if (whole := before @ scene) <= 0:
        return None
    gains, size = (one @ scene / whole, other @ scene / whole), math.sqrt(scene @ scene)
    gain, error = sum(gains) / 2, float((one - other).std()) / 2 * size / whole
    if gain < 10 * error or abs(gains[0] - gains[1]) > 0.2 * gain + 6 * error:
        return None
    # In the dark, a camera's fixed pattern is left, which is a small part of the template.
    is_same_scene = (gain * whole / size) ** 2 > _SAME_SCENE**2 * (one @ other)
    return (float(gain), float(error)) if is_same_scene else None
