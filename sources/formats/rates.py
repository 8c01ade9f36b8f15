"""A movie's rate as its timestamps give it, against the one that its header states."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from .stack import Stack

SAMPLE = 64
"""Time points that are looked at."""
ENOUGH = 6
"""Time points from which a rate is taken where none is stated."""
_STEADY, _AGREEING = 0.05, 0.1

Times = Sequence[tuple[int, float]]
"""Time points, each with its seconds."""


def usual_rate(times: Times) -> float | None:
    """From the usual step, which pauses do not change, or from all where there is no usual one."""
    steps = _steps(times)
    usual = statistics.median_low(steps) if steps else 0
    steady = [step for step in steps if abs(step - usual) <= _STEADY * usual]
    if not usual or 2 * len(steady) < len(steps):
        steady = [step for step in steps if step <= max(100 * usual, 1)]
    step = statistics.fmean(steady) if steady else 0
    return 1 / step if step > 0 else None


def confirms(times: Times, fps: float) -> bool:
    """Whether a fair share of the steps, or their mean, is as long as this rate says."""
    steps = _steps(times)
    agreeing = sum(abs(step * fps - 1) <= _AGREEING for step in steps)
    return bool(steps) and (
        4 * agreeing > len(steps) or abs(statistics.fmean(steps) * fps - 1) <= _AGREEING
    )


def correct_rate(stack: Stack, times: Times) -> str | None:
    """Let the stated rate give way to the timestamps. Returns what to tell the user."""
    stated, measured = stack.fps, usual_rate(times)
    if measured is None or len(times) < (3 if stated else ENOUGH):
        return None
    if stated and confirms(times, stated):
        return None
    stack.fps = measured
    if stated is None:
        return None
    return (
        f"The header says {stated:.4g} frames a second, but their timestamps say {measured:.4g}. "
        "The timestamps count."
    )


def _steps(times: Times) -> list[float]:
    steps = ((later - earlier) / (m - n) for (n, earlier), (m, later) in pairwise(times) if m > n)
    return [step for step in steps if 0 <= step < math.inf]
