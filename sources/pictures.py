"""Still pictures, which may be in colour and differ in size: PNG, JPEG, BMP and TIFF."""

import contextlib
import fnmatch
import os
from collections.abc import Generator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Frame, InputError, Output, every, resources_of
from ranvier.pipeline.model.file_sources import FileSource, stored_stamp
from ranvier.pipeline.model.node import agreed_value
from ranvier.pipeline.model.parameters import require_positive, shared

from .formats.names import is_tiff_name, natural_key
from .formats.strays import is_vendor_preview, refuse_thorimage_raw
from .formats.tiff import TiffReader

_SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp"


def find_pictures(path: Path) -> list[Path]:
    """The files of a folder or of a pattern with `*`, in natural order, or the one that is named.

    Hidden files and other kinds of file are left out, and so are a folder's microscope previews.
    """
    if path.is_dir():
        files = [file for file in path.iterdir() if not is_vendor_preview(file)]
    elif "*" in path.name and not path.exists() and path.parent.is_dir():
        pattern = path.name.replace("[", "[[]")
        files = [file for file in path.parent.iterdir() if fnmatch.fnmatch(file.name, pattern)]
    else:
        files = [path]
    return sorted(filter(_is_picture, files), key=natural_key)


def _is_picture(path: Path) -> bool:
    is_named_so = is_tiff_name(path.name) or path.suffix.lower() in _SUFFIXES
    return is_named_so and not path.name.startswith((".", "~")) and path.is_file()


def read_pictures(path: Path) -> Generator[NDArray[Any], None, None]:
    """Each is rows by columns, with red, green and blue last if it is in colour, and no alpha."""
    if not is_tiff_name(path.name):
        yield _without_alpha(_decode(path), path)
        return
    with TiffReader(path) as reader:
        while page := reader.next_page():
            pixels = page.read()
            yield _without_alpha(np.moveaxis(pixels, 0, 2) if pixels.ndim == 3 else pixels, path)
        if reader.is_cut:
            raise InputError(f"{path} is truncated after {reader.count} whole page(s)")


def read_picture(path: Path) -> NDArray[Any]:
    """Raises InputError if the file is damaged or holds several images."""
    with contextlib.closing(read_pictures(path)) as pictures:
        first, *others = islice(pictures, 2)
    if others:
        raise InputError(f"{path} holds several images, not one picture")
    return first


def _decode(path: Path) -> NDArray[Any]:
    import imagecodecs
    from PIL import Image

    try:
        with Image.open(path) as image:
            if image.format == "PNG":  # Pillow would cut 16-bit colour to 8
                return imagecodecs.png_decode(path.read_bytes())
            return np.asarray(image if image.mode == "L" else image.convert("RGB"))
    except (OSError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a picture: {error}") from None


def _without_alpha(pixels: NDArray[Any], path: Path) -> NDArray[Any]:
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] > 4:
        raise InputError(f"{path} has {pixels.shape[2]} samples a pixel: it is not grey or RGB")
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


class Pictures(FileSource):
    """Sends each picture of a file, a folder or a pattern as a frame, and each page of a TIFF.

    A colour picture's pixels are [H, W, 3], unless `channel` picks red, green or blue (0 to 2).
    With `fps` they come at that rate, like a camera's frames. Without, they are too old to fire a
    device, except in a dry run.
    """

    path: str | os.PathLike[str]
    channel: int | None = None
    fps: float | None = shared(None, unless="fps")
    frames = Output[Frame]()

    def __post_init__(self) -> None:
        if self.channel not in (None, 0, 1, 2):
            raise InputError(f"a picture's channel is 0, 1 or 2 (R, G, B), not {self.channel}")
        require_positive(fps=self.fps)

    def setup(self) -> None:
        self._files = find_pictures(Path(self.path))
        if not self._files:
            refuse_thorimage_raw(Path(self.path))
            raise InputError(f"{self.path} names no PNG, JPEG, BMP or TIFF file")
        pictures = ((file, pixels) for file in self._files for pixels in read_pictures(file))
        self._pictures = ((index, *picture) for index, picture in enumerate(pictures))
        resources_of(self).callback(self._pictures.close)

    def is_live(self) -> bool:
        return self.fps is not None

    def is_realtime(self) -> bool:
        return False

    @every(lambda self: 1 / self.fps if self.fps else 0)
    def emit(self) -> None:
        if (found := next(self._pictures, None)) is None:
            self.finish()
            return
        index, file, pixels = found
        if self.channel and pixels.ndim == 2:
            raise InputError(f"{file} has no channel {self.channel}: it is grey")
        if self.channel is not None and pixels.ndim == 3:
            pixels = pixels[..., self.channel]
        fps = agreed_value(self, "fps") or self.fps  # its own is the speed at which it plays
        self.frames.send(Frame(pixels, index, fps=fps), stamp=stored_stamp(self, file))
