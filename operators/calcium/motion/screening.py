"""Placing a frame and finding its artefacts, each of which depends on the other."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..artefacts.screen import Finding, Screen
from ..kernels.frame_operations import DeviceImage, FrameOps
from .template import Match

LEAST_SEEN = 0.25
"""Of a frame's rows, for it to be of use."""


class Taken(NamedTuple):
    """A raw frame, as `FrameOps.take` gives it."""

    image: DeviceImage
    level: float
    noise: float


def place_screened(
    ops: FrameOps,
    screen: Screen,
    locate: Callable[[Taken, float], Match | None],
    pixels: NDArray[Any],
    frame: Taken,
    match: Match | None,
    last: tuple[float, float],
    is_hinted: bool,
) -> tuple[Taken, Match | None, Finding]:
    """The frame without its artefacts, where that lies, and what the screen has found.

    `match` is the raw frame's, and `last` the position of the frame before. `locate` also takes
    the share of the rows that is seen.
    """
    raw, position = frame, last if match is None else match[:2]
    finding = screen.look(pixels, position, raw.noise, is_hinted)
    if screen.is_young and math.dist(position, last) > 2:
        # A band in the first frame is in the template too, where it draws the next band to it.
        unmoved = screen.look(pixels, last, raw.noise, is_hinted)
        if unmoved.hidden is not None:
            position, finding = last, unmoved
    # Artefacts can mislead the search, and a wrong place makes good rows look bad.
    for _ in range(2):
        if finding.hidden is None or (seen := finding.seen) < LEAST_SEEN:
            break
        image, level, noise = ops.take(screen.without(pixels, finding))
        frame = Taken(image, level, noise / math.sqrt(seen))
        match = locate(frame, seen) if noise > 0 else None
        if match is None or max(abs(match.y - position[0]), abs(match.x - position[1])) < 1:
            break
        position = match[:2]
        finding = screen.look(pixels, position, raw.noise, is_hinted)
        if finding.hidden is None or finding.seen < LEAST_SEEN:
            frame = Taken(*ops.take(pixels))  # on a GPU, its image was overwritten
    return frame, match, finding
