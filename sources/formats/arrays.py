"""Movies stored as one array: .npy, HDF5 and NWB."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.base.extras import require_extra

from .axes import ask_for_axes, fit_axes, parse_axes
from .rates import usual_rate
from .stack import Image, Images, Picture, Place, Stack, check_frame_size

NPY_SIGNATURE, HDF5_SIGNATURE = b"\x93NUMPY", b"\x89HDF\r\n\x1a\n"
_RATE_NAMES = ("fps", "fr", "frame_rate", "rate")
_CHUNK_CACHE = 256 << 20
_MOST_IMAGES = 10_000_000
_LEAST_WRITTEN = 0.01

Opener = Callable[[], contextlib.AbstractContextManager[Any]]


@dataclass
class _Slice(Picture):
    """One image of a stored array, not yet read."""

    array: Any
    key: tuple[int | slice, ...]
    is_transposed: bool

    def read(self) -> NDArray[Any]:
        try:
            pixels = self.array[self.key]
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error}") from None
        return np.array(pixels.T if self.is_transposed else pixels, self.dtype, order="C")


def open_npy(path: Path, axes: str | None) -> Stack:
    def load() -> contextlib.AbstractContextManager[Any]:
        try:
            with np.errstate(over="raise"):
                return contextlib.nullcontext(np.load(path, mmap_mode="r", allow_pickle=False))
        except (ValueError, EOFError, ArithmeticError) as error:
            raise InputError(f"{path} is truncated or no array of numbers: {error}") from None

    with load() as array:
        return _array_stack("NumPy array", path, array, load, axes, None)


def open_hdf5(path: Path, dataset: str | None, axes: str | None) -> Stack:
    require_extra("hdf5", "h5py")
    with _hdf5_file(path) as file:
        is_nwb = "nwb_version" in file.attrs
        name = _choose_dataset(path, file, dataset, is_nwb)
        data = file[name]

        @contextlib.contextmanager
        def load() -> Iterator[Any]:
            with _hdf5_file(path) as again:
                yield again[name]

        labels = "".join(dimension.label for dimension in data.dims).upper()
        stated = labels if len(set(labels) & set("TZCYX")) == data.ndim else None
        if is_nwb:
            stated = "TXYZ"[: data.ndim]  # the schema's order
        elif data.ndim == 3 and "MATLAB_class" in data.attrs:
            stated = "TXY"  # rows × columns × time, which MATLAB stores in reverse
        notes: list[str] = []
        length, fps = _written_length(path, data, notes), _stated_rate(data)
        times = _nwb_times(data, fps, notes) if is_nwb else None
        kind = "NWB" if is_nwb else "HDF5"
        stack = _array_stack(kind, path, data, load, axes, stated, times, length)
        stack.notes += notes
        stack.facts.append(f"The movie is the dataset {name}.")
        if times is not None and "timestamps" in data.parent:
            fps = usual_rate([*enumerate(times[:1000].tolist())])
        stack.fps, stack.is_rate_final = fps, axes is None
        return stack


def _written_length(path: Path, data: Any, notes: list[str]) -> int:
    """How far the first axis was written. HDF5 makes up what was not, at no cost to the file."""
    claim = f"{path} claims an array of {'×'.join(map(str, data.shape))}"
    if math.prod(sorted(data.shape)[:-2]) > _MOST_IMAGES or len(data) > _MOST_IMAGES:
        raise InputError(f"{claim}, more than the {_MOST_IMAGES:,} images that are read")
    if data.is_virtual:
        names = {source.file_name for source in data.virtual_sources()} - {"."}
        if missing := [name for name in names if not (path.parent / name).is_file()]:
            raise InputError(f"{claim}, whose pixels are in the missing file {missing[0]}")
        share = float(bool(data.virtual_sources()))
    elif data.chunks:
        needed = math.prod(-(-n // chunk) for n, chunk in zip(data.shape, data.chunks, strict=True))
        share = data.id.get_num_chunks() / max(needed, 1)
    else:
        share = float(data.id.get_storage_size() > 0)
    if share < _LEAST_WRITTEN:
        raise InputError(f"{claim}, but holds the pixels of less than 1% of it")
    if share >= 1:
        return len(data)
    starts: list[int] = []
    data.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[0]))
    length: int = min(max(starts) + data.chunks[0], len(data))
    notes.append(
        f"{claim}, of which only {share:.0%} was written. It is read up to {length} on its first "
        "axis, and whatever is missing before that is blank."
    )
    return length


def _nwb_times(data: Any, fps: float | None, notes: list[str]) -> NDArray[Any] | None:
    """On the session's clock, which all of a file's series share."""
    if (stamps := data.parent.get("timestamps")) is not None:
        if stamps.shape == data.shape[:1]:
            return np.asarray(stamps, float)
        notes.append("The timestamps are not as many as the frames, so they are not used.")
    elif fps and (start := data.parent.get("starting_time")) is not None and start.shape == ():
        return float(start[()]) + np.arange(len(data)) / fps
    return None


def _hdf5_file(path: Path) -> Any:
    import h5py

    try:
        # Without a cache that holds them, chunks that span time are unpacked anew for each frame.
        return h5py.File(path, "r", rdcc_nbytes=_CHUNK_CACHE, rdcc_nslots=100_003)
    except OSError as error:
        raise InputError(f"{path} cannot be opened as HDF5: {error}") from None


def _choose_dataset(path: Path, file: Any, wanted: str | None, is_nwb: bool) -> str:
    import h5py

    movies: list[str] = []

    def visit(name: str, item: Any) -> None:
        is_movie = isinstance(item, h5py.Dataset) and item.ndim >= 3 and item.dtype.kind in "uif"
        if is_movie and (not is_nwb or name.endswith("/data")):
            movies.append(name)

    file.visititems(visit)
    if wanted is not None:
        named = [n for n in movies if f"/{wanted.strip('/')}/" in f"/{n}/"]
        if wanted.strip("/") in movies or len(named) == 1:
            return wanted.strip("/") if wanted.strip("/") in movies else named[0]
        raise InputError(f"{path} has no movie '{wanted}'. {suggest(wanted, movies)}")
    if not movies:
        raise InputError(f"{path} holds no array of numbers with three or more axes")
    if len(movies) > 1:
        raise InputError(f"{path} holds several movies; give dataset, one of: {', '.join(movies)}")
    return movies[0]


def _stated_rate(data: Any) -> float | None:
    holders = [data, data.parent.get("starting_time", data), data.parent]
    for holder, name in itertools.product(holders, _RATE_NAMES):
        rate = np.asarray(holder.attrs.get(name, ()))
        if rate.size == 1 and rate.dtype.kind in "uif" and 0 < rate.item() < math.inf:
            return float(rate.item())
    return None


def _array_stack(
    name: str,
    path: Path,
    array: Any,
    load: Opener,
    given: str | None,
    stated: str | None,
    times: NDArray[Any] | None = None,
    length: int | None = None,
) -> Stack:
    shape, dtype = tuple(array.shape), array.dtype.name
    if len(shape) < 2 or array.dtype.kind not in "buif":
        raise InputError(f"{path} holds {dtype} of shape {shape}, which is no movie")
    letters = "".join(parse_axes(given)) if given else stated or ""
    if "Y" in letters and "X" in letters:
        if len(letters) != len(shape) and not letters.endswith("YX"):
            raise InputError(f"axes {letters} do not fit {path}, whose shape is {shape}")
        y, x = (letters.index(k) - len(letters) + len(shape) for k in "YX")
    else:
        y, x = len(shape) - 2, len(shape) - 1
    leading = [size for n, size in enumerate(shape) if n not in (y, x)]
    check_frame_size(path, (shape[y], shape[x]), array.dtype.itemsize)
    if math.prod(leading) > _MOST_IMAGES:
        raise InputError(f"{path} claims more than the {_MOST_IMAGES:,} images that are read")
    if not letters and sum(size > 1 for size in leading) > 1:
        raise ask_for_axes(path, shape)
    axes = fit_axes(given or stated or "T", leading, math.prod(leading), path)

    is_first_leading = 0 not in (y, x)
    written = [length, *leading[1:]] if length and is_first_leading else leading
    times = times if is_first_leading else None

    def images(wanted: Place) -> Images:
        with load() as opened:
            for number, at in enumerate(np.ndindex(*written)):
                time_point, place = axes.locate(number)
                if place == wanted:
                    rest = iter(at)
                    key = tuple(
                        slice(None) if n in (y, x) else next(rest) for n in range(len(shape))
                    )
                    picture = _Slice(path, (shape[y], shape[x]), dtype, opened, key, x < y)
                    seconds = float(times[at[0]]) if times is not None else None
                    yield Image(picture, time_point, place, seconds)

    stack = Stack(name, images, *axes.counts)
    if not letters and len(shape) == 3 and shape[0] == shape[1] != shape[2]:
        stack.notes.append("The first axis is read as time. If it is the last, give axes YXT.")
    return stack
