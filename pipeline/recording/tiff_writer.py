"""A growing BigTIFF that is valid at every instant: a page is linked in only once it is whole."""

import struct

import numpy as np

from ..codec.parcel import Array
from .files import Files

_HEADER = struct.pack("<2sHHHQ", b"II", 43, 8, 0, 16)
_ENTRY = struct.Struct("<HHQQ")
_OFFSET = struct.Struct("<Q")
_SHORT, _LONG, _LONG8 = 3, 4, 16
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3}
_FIJI_READS = frozenset(np.dtype(code) for code in "<u1 <i1 <u2 <i2 <u4 <i4 <f4 <f8".split())
_STRIP_OFFSET_ENTRY = 5
_ALIGNMENT = 16


def is_picture(array: Array) -> bool:
    return array.ndim == 2 and array.size > 0 and array.dtype in _FIJI_READS


class StackWriter:
    """Appends uncompressed pages of one shape and dtype to a TIFF file."""

    def __init__(self, files: Files, name: str, like: Array) -> None:
        self.name = name
        self._files = files
        self._size = 0
        self._picture_bytes = like.nbytes
        self._is_prepared = True
        self._link: int | None = None
        height, width = like.shape
        entries = [
            (256, _LONG, width),
            (257, _LONG, height),
            (258, _SHORT, 8 * like.itemsize),
            (259, _SHORT, 1),  # no compression
            (262, _SHORT, 1),  # black is zero
            (273, _LONG8, 0),  # where the pixels are
            (277, _SHORT, 1),  # samples per pixel
            (278, _LONG, height),  # rows per strip
            (279, _LONG8, like.nbytes),
            (339, _SHORT, _SAMPLE_FORMATS[like.dtype.kind]),
        ]
        packed = b"".join(_ENTRY.pack(tag, kind, 1, value) for tag, kind, value in entries)
        self._directory = bytearray(_OFFSET.pack(len(entries)) + packed + _OFFSET.pack(0))
        self._link_at = len(self._directory) - _OFFSET.size
        self._directory += bytes(-len(self._directory) % _ALIGNMENT)

    def append(self, picture: Array) -> int:
        """Returns where in the file the pixels lie."""
        start = self._size or len(_HEADER)
        pixels_at = start + len(self._directory)
        value_at = _OFFSET.size + (_STRIP_OFFSET_ENTRY + 1) * _ENTRY.size - _OFFSET.size
        _OFFSET.pack_into(self._directory, value_at, pixels_at)
        pixels = np.ascontiguousarray(picture).data.cast("B")
        if self._link is None:
            self._files.write(self.name, 0, _HEADER, self._directory, pixels)
        else:
            self._files.write(self.name, start, self._directory, pixels)
            self._files.write(self.name, self._link, _OFFSET.pack(start))
        self._link = start + self._link_at
        self._size = pixels_at + len(pixels) + -len(pixels) % _ALIGNMENT
        self._is_prepared = False
        return pixels_at

    def prepare(self) -> None:
        if not self._is_prepared:
            self._is_prepared = True
            self._files.prepare(self.name, self._size, len(self._directory) + self._picture_bytes)

    def close(self) -> None:
        self._files.close(self.name, self._size)
