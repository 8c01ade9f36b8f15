"""Reading camera frames and game steps alike, and telling which follow from the last."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Frame, InputError, Stamp, Step


def images_of(message: Frame | Step) -> NDArray[Any]:
    """A stack with one image for each stream."""
    if isinstance(message, Frame):
        return message.pixels[None]
    if isinstance(message, Step) and isinstance(message.observations, np.ndarray):
        return message.observations
    held = message.observations if isinstance(message, Step) else message
    raise InputError(
        f"an encoder takes a Frame, or a Step whose observations are images, not a "
        f"{type(held).__name__}"
    )


class Continuity:
    """Tells whether a message follows the last: not after a loss, an episode or a restart."""

    def __init__(self) -> None:
        self.last: tuple[str, int, int] | None = None

    def follows(self, message: Frame | Step, stamp: Stamp) -> NDArray[np.bool_]:
        """For each stream, whether this message comes straight after the one given before."""
        last, self.last = self.last, (stamp.origin, stamp.restarts, message.index)
        if last == self.last and isinstance(message, Frame):
            raise InputError(
                f"two frames in a row have the index {message.index}; number them, as in "
                "Frame(pixels, index), so that consecutive ones can be told"
            )
        is_next = last == (stamp.origin, stamp.restarts, message.index - 1)
        return np.array([is_next]) if isinstance(message, Frame) else ~message.first & is_next
