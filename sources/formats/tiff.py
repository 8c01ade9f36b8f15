"""The pages of one TIFF file, which may still be growing or may have been cut short.

tifffile takes a file's size and page list as fixed, and reads half a page without complaint. So the
directories are walked here, and tifffile is left the decoding of whatever is not plain pixels.
"""

import math
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.base.stamp import now

from .stack import Picture, check_frame_size
from .watch import SETTLING

DESCRIPTION, SOFTWARE, MICROMANAGER, ZEISS_LSM = 270, 305, 51123, 34412
_SUBFILE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _FILL_ORDER = 254, 256, 257, 258, 259, 266
_STRIPS, _SAMPLES, _STRIP_BYTES, _PLANAR, _TILES, _TILE_BYTES = 273, 277, 279, 284, 324, 325
_SUB_PAGES, _SAMPLE_FORMAT, _METAMORPH_PLANES = 330, 339, 33629
_INTEGERS = {1: "B", 3: "H", 4: "I", 13: "I", 16: "Q", 18: "Q"}
_TYPE_SIZES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 13: 4, 16: 8, 17: 8, 18: 8}
_SIGNATURES = {b"II*\0": ("<", False), b"MM\0*": (">", False)}
_SIGNATURES |= {b"II+\0": ("<", True), b"MM\0+": (">", True)}
_MOST_TAGS = 4096
_MOST_SAMPLES = 1 << 16
_PADDING = 16

Tags = dict[int, tuple[int, int, bytes]]
"""Type, count and the value or its offset, by code."""


@dataclass(slots=True)
class Page(Picture):
    """One image directory of a TIFF, whose pixels are on disk and not yet read."""

    reader: "TiffReader"
    tags: Tags
    directory_at: int
    samples: int
    plain_at: int | None
    """Where the pixels start, if they are one run of uncompressed grey values."""
    number: int = 0
    """Counts the file's pages from 0."""
    follows_loss: bool = False
    """Whether images are missing between the page before and this one."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_planar(self) -> bool:
        return self.reader.integer(self.tags, _PLANAR, 1) == 2

    def text(self, code: int = DESCRIPTION) -> str:
        if code not in self.tags:
            return ""
        return self.reader.value(self.tags[code]).rstrip(b"\0").decode(errors="replace")

    def read(self, empty: Callable[..., NDArray[Any]] = np.empty) -> NDArray[Any]:
        """Rows by columns or, with several samples a pixel, samples by rows by columns.

        Plain pixels are read straight into the array that `empty` gives.
        """
        if self.plain_at is not None:
            pixels = empty(self.shape, self.dtype)
            self.reader.fill(pixels, self.plain_at)
            return pixels
        return self.reader.decode(self)


class TiffReader:
    """An open TIFF file, which gives each page once it is whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        self.is_cut = True
        """Whether the last look found part of a page, and not a clean end."""
        self.has_begun = False
        """Whether the last look found some of the next page itself."""
        self._held: tuple[int, float] | None = None
        """The file's size when a page was first held back, and the time."""
        self._file = path.open("rb", buffering=0)
        self._size = 0
        self._link_at: int | None = None
        self._visited: set[int] = set()
        self._first: Page | None = None
        self._stated_run = 1
        self._decoder: tifffile.TiffFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        if self._decoder:
            self._decoder.close()

    def next_page(self, is_settled: bool = True) -> Page | None:
        """The next whole page, if there is one now.

        Unless the file `is_settled`, a last page that looks like space yet to be filled waits too,
        until the next one begins or the file has kept its size for a while.
        """
        size = os.fstat(self._file.fileno()).st_size
        if size < (self._link_at or 0):
            raise InputError(f"{self.path} was overwritten while it was being read")
        self._size, self.is_cut, self.has_begun = size, True, False
        if self._link_at is None and not self._read_header():
            return None
        while True:
            assert self._link_at is not None
            link = self._offset(self._read(self._link_at, self._word))
            if self._is_run(link):
                page = self._next_of_run(is_settled)
            else:
                page = self._next_listed(link, is_settled)
            if page is None:
                return None
            self._held = None
            if not self.integer(page.tags, _SUBFILE, 0) & 1:  # else a thumbnail
                page.number = self.count
                self.count += 1
                if self._first is None:
                    self._first, self._stated_run = page, _stated_run(page)
                return page

    def unlisted_bytes(self) -> int:
        """Pixels after an only page, as a writer leaves them that died before it listed them."""
        first = self._first
        if self.count != 1 or first is None or first.plain_at is None:
            return 0
        if MICROMANAGER in first.tags or _SUB_PAGES in first.tags:
            return 0
        spare = self._size - max(first.plain_at + first.nbytes, self._end_of_values(first.tags))
        return spare if spare >= max(first.nbytes, 1024) else 0

    def runs_ahead(self) -> bool:
        """Whether frames lie unlisted after the first, as when a whole stack is saved or copied."""
        first = self._first
        if first is None or first.plain_at is None or self.unlisted_bytes() < 2 * first.nbytes:
            return False
        return any(self._read(first.plain_at + 2 * first.nbytes, min(first.nbytes, 4096)))

    def value(self, tag: tuple[int, int, bytes]) -> bytes:
        kind, count, inline = tag
        length = count * _TYPE_SIZES.get(kind, 1)
        return inline[:length] if length <= self._word else self._read(self._offset(inline), length)

    def integer(self, tags: Tags, code: int, default: int) -> int:
        return (self._integers(tags, code) or (default,))[0]

    def fill(self, pixels: NDArray[Any], offset: int) -> None:
        self._file.seek(offset)
        if self._file.readinto(pixels.reshape(-1).view(np.uint8).data) != pixels.nbytes:
            raise InputError(f"{self.path} was overwritten while it was being read")
        if not pixels.dtype.newbyteorder(self._order).isnative:
            pixels.byteswap(inplace=True)

    def decode(self, page: Page) -> NDArray[Any]:
        try:
            if self._decoder is None or self._decoder.filehandle.size < self._size:
                if self._decoder:
                    self._decoder.close()
                # Unbuffered, since a writer fills in a directory that a buffer may hold already.
                self._file.seek(0)
                self._decoder = tifffile.TiffFile(self._file, is_scanimage=False)
            self._decoder.filehandle.seek(page.directory_at)
            pixels = tifffile.TiffPage(self._decoder, page.number).asarray(maxworkers=1)
            if page.samples == 1:
                return pixels.reshape(page.shape)
            if not page.is_planar:
                pixels = np.moveaxis(pixels, -1, 0)
            return pixels.reshape(page.samples, *page.shape)
        except Exception as error:  # on a damaged page, the decoders raise all kinds
            raise InputError(f"{self.path}: page {page.number} cannot be read: {error}") from None

    def _read_header(self) -> bool:
        header = self._read(0, 16)
        if not any(header) or any(known.startswith(header) for known in _SIGNATURES):
            return False
        if header[:4] not in _SIGNATURES:
            raise InputError(f"{self.path} is not a TIFF file")
        self._order: Any
        self._order, is_big = _SIGNATURES[header[:4]]
        self._word = 8 if is_big else 4
        self._tag_count = struct.Struct(self._order + ("Q" if is_big else "H"))
        self._entry = struct.Struct(self._order + ("HHQ8s" if is_big else "HHI4s"))
        if len(header) >= 2 * self._word:
            self._link_at = self._word
        return self._link_at is not None

    def _is_run(self, link: int) -> bool:
        """Whether the first page's pixels go straight on into those of further frames."""
        first = self._first
        if first is None or first.plain_at is None or self._stated_run < 2:
            return False
        if self._link_at != self._link_of(first.directory_at):
            return False
        return not first.plain_at < link < first.plain_at + self._stated_run * first.nbytes

    def _next_of_run(self, is_settled: bool) -> Page | None:
        first = self._first
        assert first is not None and first.plain_at is not None
        self.is_cut = self.count < self._stated_run
        at = first.plain_at + self.count * first.nbytes
        end = at + first.nbytes
        self.has_begun = self.is_cut and at < self._size
        if not self.is_cut or end > self._size:
            return None
        page = Page(
            self.path, first.shape, first.dtype, self, first.tags, first.directory_at, 1, at
        )
        is_followed = is_settled or self._read(end, first.nbytes).strip(b"\0")
        if is_followed or self._looks_filled(page, end, end):
            return page
        # All of a stack may be reserved at once, so a frame that is wholly blank has not come.
        self.has_begun = bool(self._read(at, first.nbytes).strip(b"\0"))
        return page if self.has_begun and self._has_settled() else None

    def _next_listed(self, link: int, is_settled: bool) -> Page | None:
        assert self._link_at is not None
        tags = self._read_directory(link)
        if tags is None:
            # Some writers point ahead to where their next page would go.
            is_blank = link <= self._size + _PADDING and not any(self._read(link, _PADDING))
            self.is_cut = not self.count or (link > 0 and not is_blank)
            return None
        if link in self._visited:
            raise InputError(f"{self.path} is damaged: its pages form a loop")
        self.has_begun = True
        tiled = _TILES in tags
        offsets = self._integers(tags, _TILES if tiled else _STRIPS)
        lengths = self._integers(tags, _TILE_BYTES if tiled else _STRIP_BYTES)
        if not (offsets and len(offsets) == len(lengths) and all(offsets) and all(lengths)):
            return None
        ends = [offset + length for offset, length in zip(offsets, lengths, strict=True)]
        is_one_run = not tiled and ends[:-1] == list(offsets[1:])
        page = self._describe(tags, link, offsets[0] if is_one_run else None)
        # ImageJ and MetaMorph may state the length of a whole stack here.
        pixels_end = max(ends) if page.plain_at is None else page.plain_at + page.nbytes
        if pixels_end > self._size:
            return None
        next_link_at = self._link_of(link)
        if not is_settled and link < pixels_end:
            following = self._offset(self._read(next_link_at, self._word))
            end = max(pixels_end, self._end_of_values(tags))
            is_whole = self._read_directory(following) or self._looks_filled(page, pixels_end, end)
            if not is_whole and (MICROMANAGER in tags or not self._has_settled()):
                return None
        if link < self._link_at:
            self._visited.add(link)
        self._link_at = next_link_at
        return page

    def _has_settled(self) -> bool:
        if self._held is None or self._held[0] != self._size:
            self._held = self._size, now()
        return now() - self._held[1] >= SETTLING

    def _looks_filled(self, page: Page, pixels_end: int, end: int) -> bool:
        """A file's size proves nothing when its writer sets it first and fills in afterwards."""
        if MICROMANAGER in page.tags:
            return page.text(MICROMANAGER).rstrip().endswith("}")  # written after the pixels
        pixel = np.dtype(page.dtype).itemsize
        tail = pixel if self._size > end + _PADDING else pixel * page.shape[1]
        return any(self._read(max(pixels_end - tail, 0), tail))

    def _describe(self, tags: Tags, directory_at: int, run_at: int | None) -> Page:
        bits, samples = self.integer(tags, _BITS, 1), self.integer(tags, _SAMPLES, 1)
        kind = {1: "uint", 2: "int", 3: "float"}.get(self.integer(tags, _SAMPLE_FORMAT, 1))
        width = next((whole for whole in (8, 16, 32, 64) if bits <= whole), None)
        if kind is None or width is None or (kind, width) == ("float", 8):
            raise InputError(f"{self.path} holds pixels that are not plain real numbers")
        is_plain = bits == width and samples == 1 and self.integer(tags, _COMPRESSION, 1) == 1
        if not is_plain or self.integer(tags, _FILL_ORDER, 1) != 1:
            run_at = None
        shape = self.integer(tags, _HEIGHT, 0), self.integer(tags, _WIDTH, 0)
        if not all(shape) or not 0 < samples <= _MOST_SAMPLES:
            raise InputError(f"{self.path} is damaged: page {self.count} has no sensible size")
        check_frame_size(self.path, shape, samples * width // 8)
        dtype = "bool" if bits == 1 else f"{kind}{width}"
        return Page(self.path, shape, dtype, self, tags, directory_at, samples, run_at)

    def _read_directory(self, at: int) -> Tags | None:
        head = self._read(at, self._tag_count.size) if at else b""
        if len(head) < self._tag_count.size:
            return None
        (count,) = self._tag_count.unpack(head)
        length = count * self._entry.size
        body = self._read(at + len(head), length + self._word) if count <= _MOST_TAGS else b""
        if len(body) < length + self._word:
            return None
        entries = list(self._entry.iter_unpack(body[:length]))
        # Of two tags with one code, the first counts.
        tags = {code: (kind, n, inline) for code, kind, n, inline in reversed(entries)}
        if _WIDTH not in tags or _HEIGHT not in tags or not entries[-1][0]:
            return None
        # A description may lie at the very end, so a cut file lacks it and yet has pages.
        needed = {code: tag for code, tag in tags.items() if code != DESCRIPTION or self.count}
        return tags if self._end_of_values(needed) <= self._size else None

    def _link_of(self, directory_at: int) -> int:
        (count,) = self._tag_count.unpack(self._read(directory_at, self._tag_count.size))
        return int(directory_at + self._tag_count.size + count * self._entry.size)

    def _end_of_values(self, tags: Tags) -> int:
        end = 0
        for code, (kind, count, inline) in tags.items():
            length = count * _TYPE_SIZES.get(kind, 1)
            # The counts in vendors' own tags mean whatever the vendor likes.
            if length > self._word and (code < 1 << 15 or code == MICROMANAGER):
                end = max(end, self._offset(inline) + length)
        return end

    def _integers(self, tags: Tags, code: int) -> tuple[int, ...]:
        tag = tags.get(code)
        if tag is None or tag[0] not in _INTEGERS:
            return ()
        return struct.unpack(f"{self._order}{tag[1]}{_INTEGERS[tag[0]]}", self.value(tag))

    def _offset(self, raw: bytes) -> int:
        return int.from_bytes(raw, "little" if self._order == "<" else "big")

    def _read(self, offset: int, length: int) -> bytes:
        if offset >= self._size:
            return b""
        self._file.seek(offset)
        return self._file.read(min(length, self._size - offset))


def count_pages(path: Path, most: int) -> int:
    """How many whole pages a file has, up to `most`."""
    with TiffReader(path) as reader:
        while reader.count < most and reader.next_page():
            pass
        return reader.count


def _stated_run(first: Page) -> int:
    """How many frames a first page says it stands for, in the writers that may list only one."""
    if _METAMORPH_PLANES in first.tags:
        return first.tags[_METAMORPH_PLANES][1]
    text = first.text()
    if text.startswith("ImageJ=") and (images := re.search(r"^images=(\d+)", text, re.MULTILINE)):
        return int(images[1])
    if shape := re.match(r'\{"shape": \[([\d, ]+)\].*"truncated": true', text):
        return math.prod(map(int, shape[1].split(","))) // math.prod(first.shape)
    return 1
