"""Saving a stream of frames as an animated GIF."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ranvier.pipeline import Frame, Input, InputError, notice, on
from ranvier.pipeline.base.files import atomic_write, require_unused

from .writer import Writer

LONGEST_CLIP = 9_000


class Clip(Writer):
    """Keeps the first 9,000 frames, grey or RGB bytes, and writes them when the stream ends.

    A frame stays on screen through any that were lost after it, so the clip keeps real time.
    It refuses a file that is there already.
    """

    path: Path | str
    fps: float = 15.0
    frames = Input[Frame]()

    def __post_init__(self) -> None:
        if not 0 < self.fps <= 50:
            raise InputError(f"a GIF plays at up to 50 frames a second, not {self.fps}")

    def products(self) -> list[Path]:
        return [Path(self.path)]

    def open_files(self) -> None:
        if not Path(self.path).parent.is_dir():
            raise InputError(f"{self.path} must name a file in a folder that exists")
        self._is_own = Path(self.path).exists()  # from before a restart
        self._pictures: list[tuple[NDArray[np.uint8], NDArray[np.uint8]]] = []
        """Each one's colour numbers and palette."""
        self._starts: list[int] = []
        self._index = 0

    @on(frames)
    def keep(self, frame: Frame) -> None:
        pixels = frame.pixels
        if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise InputError(f"a clip takes grey or RGB bytes, not {pixels.dtype} {pixels.shape}")
        if len(self._pictures) < LONGEST_CLIP:
            gap = max(frame.index - self._index, 1)
            self._starts.append(self._starts[-1] + gap if self._starts else 0)
            self._index = frame.index
            picture = Image.fromarray(pixels).quantize()
            self._pictures.append((np.array(picture), np.array(picture.getpalette(), np.uint8)))
        else:
            notice(f"{self.path} holds only the first {LONGEST_CLIP:,} frames.")

    def snapshot(self) -> Any:
        return self._pictures, self._starts, self._index

    def restore(self, state: Any) -> None:
        self._pictures, self._starts, self._index = state

    def complete(self) -> None:
        if not self._pictures:
            return
        if not self._is_own:
            require_unused(Path(self.path))  # another run may have taken the name meanwhile
        first, *rest = (_painted(*each) for each in self._pictures)
        # A GIF counts in hundredths of a second; rounding the moments keeps the mean rate.
        moments = np.rint(np.array([*self._starts, self._starts[-1] + 1]) * 100 / self.fps)
        durations = (10 * np.diff(moments)).tolist()
        duration = durations if rest else durations[0]
        with atomic_write(Path(self.path)) as file:
            first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _painted(numbers: NDArray[np.uint8], palette: NDArray[np.uint8]) -> Image.Image:
    picture = Image.fromarray(numbers)
    picture.putpalette(palette.tobytes())
    return picture
