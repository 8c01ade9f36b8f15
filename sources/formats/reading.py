"""The images of one channel, plane and position, and what the user must know of them."""

import contextlib
import math
import os
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Frame, InputError
from ranvier.pipeline.base.stamp import now

from .detect import open_stack
from .rates import ENOUGH, correct_rate
from .stack import Image, NotYet, Picture, Place, Stack, held_notices, warn
from .tiff import Page
from .watch import Watch

_REOPENING = 0.02


class FramesDiffer(InputError):
    """The images of a movie stop being alike."""


@dataclass(frozen=True)
class Selection:
    """A movie's path, and which of its images the user has asked for."""

    path: str | os.PathLike[str]
    place: Place
    axes: str | None
    dataset: str | None

    def open(self, watch: Watch | None = None) -> Stack:
        return open_stack(Path(self.path), self.axes, self.dataset, watch)

    def images(self, stack: Stack) -> Iterator[Image | None]:
        for name, wanted, count in zip(Place._fields, self.place, stack.counts, strict=True):
            if not 0 <= wanted < count:
                raise InputError(
                    f"{self.path} has no {name} {wanted}: it has {count} {name}(s), counted from 0"
                )
        for note in stack.notes:
            warn(note)
        kind, last = None, -1
        for image in stack.images(self.place):
            if image is None:
                yield None
            elif image.place == self.place:
                picture = image.picture
                kind = kind or _kind(picture)
                if _kind(picture) != kind:
                    raise FramesDiffer(
                        f"{picture.path} has frames of {_kind(picture)}, but those before are "
                        f"{kind}; read each part by itself"
                    )
                if image.time_point <= last:
                    raise InputError(
                        f"{picture.path} has time point {image.time_point} after {last}; give "
                        "axes to read its images in the order that they are stored"
                    )
                last = image.time_point
                is_timed = image.seconds is None or math.isfinite(image.seconds)
                yield image if is_timed else image._replace(seconds=None)

    def poll(self, watch: Watch | None) -> Generator[tuple[Image, float | None] | None, None, None]:
        """Each image with the movie's rate. It never waits: None means that nothing is new."""
        stack = yield from self._await(watch)
        if stack is None:
            return
        times: list[tuple[int, float]] = []
        looked, is_empty = now(), True
        for image in self.images(stack):
            if image and not stack.is_rate_final and image.time_point % stack.burst == 0:
                times += [] if image.seconds is None else [(image.time_point, image.seconds)]
                stack.is_rate_final = len(times) == ENOUGH
                if stack.is_rate_final and (note := correct_rate(stack, times)):
                    warn(note)
            if watch and image is None:
                watch.looked_at = looked
            is_empty = is_empty and image is None
            yield image and (image, stack.fps)
            looked = now()
        if is_empty:
            warn(f"{self.path} holds no frame of that channel and plane")
        if watch and not self.axes:
            self._compare_with_finished(stack)

    def _await(self, watch: Watch | None) -> Generator[None, None, Stack | None]:
        while True:
            looked = now()
            try:
                return self.open(watch)
            except NotYet:
                assert watch is not None
                if watch.stopped_at is not None:
                    return None
                watch.looked_at = looked
            yield None
            while now() < looked + _REOPENING and watch.stopped_at is None:
                yield None

    def _compare_with_finished(self, followed: Stack) -> None:
        """Some writers say what their pages are only when they close the file."""
        counts = followed.counts
        with held_notices(), contextlib.suppress(InputError, OSError):
            counts = self.open().counts
        if counts != followed.counts:
            layout = "{} channel(s), {} plane(s) and {} position(s)".format
            warn(
                f"{self.path} was followed as {layout(*followed.counts)}, but now has "
                f"{layout(*counts)}. Read it again, and give axes when following such a movie."
            )


def as_frame(
    image: Image, fps: float | None, empty: Callable[..., NDArray[Any]] = np.empty
) -> Frame:
    picture = image.picture
    pixels = picture.read(empty) if isinstance(picture, Page) else picture.read()
    return Frame(pixels, image.time_point, image.seconds, fps)


def _kind(picture: Picture) -> str:
    return f"{picture.shape[0]}×{picture.shape[1]} {picture.dtype}"
