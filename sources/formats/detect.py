"""From a path to the format that reads it."""

import contextlib
import math
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from ranvier.pipeline import InputError

from .arrays import HDF5_SIGNATURE, NPY_SIGNATURE, open_hdf5, open_npy
from .axes import fit_axes
from .folder import PRAIRIE_NAME, FilesByPlace, note_gaps, pattern_of, split_by_place
from .listing import Listing
from .micromanager import INDEX_NAME, is_image_stack, open_image_stack, open_ndtiff
from .names import natural_key, stem_of, successors, tiffs_in
from .ome import open_ome, read_table
from .plain import open_plain, stack_in_turn, stated_rate, stated_shape
from .prairie import is_prairie_xml, open_prairie
from .rates import ENOUGH, SAMPLE, confirms, correct_rate
from .scanimage import Scan, open_scanimage, read_scan
from .series import Series
from .stack import Images, NotYet, Place, Stack, held_notices
from .strays import is_vendor_preview, refuse_unread_file
from .tiff import Page, TiffReader
from .watch import Watch

Belongs = Callable[[Path], bool]
_MATLAB_HEADER = 512
_MOST_PLACES = 1 << 16


def open_stack(path: Path, axes: str | None, dataset: str | None, watch: Watch | None) -> Stack:
    """With a `watch`, raises NotYet until enough has been written."""
    stack = _open(path, axes, dataset, watch)
    if not 0 < math.prod(stack.counts) <= _MOST_PLACES:
        raise InputError(
            f"{path} claims {stack.channels} channels, {stack.planes} planes and "
            f"{stack.positions} positions; a time point may have {_MOST_PLACES:,} images"
        )
    if stack.is_rate_final:
        return stack
    times = _first_times(path, axes, dataset, watch, stack.burst)
    is_doubtful = stack.fps and stack.is_rate_a_request and not confirms(times, stack.fps)
    if watch and is_doubtful and 0 < len(times) < 3 and watch.awaits_more(len(times)):
        raise NotYet
    if note := correct_rate(stack, times):
        stack.notes.append(note)
    stack.is_rate_final = not watch or len(times) >= ENOUGH
    return stack


def _first_times(
    path: Path, axes: str | None, dataset: str | None, watch: Watch | None, burst: int
) -> list[tuple[int, float]]:
    """Always of the first channel and plane, so that all of a movie's readers get one rate."""
    times = []
    # Whatever is wrong with these frames is told when their turn comes.
    with held_notices(), contextlib.suppress(InputError, NotYet):
        images = _open(path, axes, dataset, watch and Watch()).images(Place())
        for image in islice((i for i in images if i is None or i.place == Place()), SAMPLE * burst):
            if image is None or image.seconds is None:
                break
            if image.time_point % burst == 0 and math.isfinite(image.seconds):
                times.append((image.time_point, image.seconds))
    return times


def _open(path: Path, axes: str | None, dataset: str | None, watch: Watch | None) -> Stack:
    is_pattern = "*" in path.name and not path.exists()
    if not path.exists() and not (path.parent.is_dir() and (is_pattern or watch)):
        raise InputError(f"{path}: there is no such file or folder")
    if not path.exists() and not is_pattern:
        raise NotYet
    if path.is_file() and (stack := _open_array(path, axes, dataset, watch)):
        return stack
    if dataset is not None:
        raise InputError(f"{path} is not an HDF5 or NWB file, so it has no dataset to choose")
    if path.is_file() and path.name != INDEX_NAME and not is_prairie_xml(path):
        if "NDTiffStack" in path.name and path.with_name(INDEX_NAME).is_file() and not axes:
            return open_ndtiff(path.with_name(INDEX_NAME), watch)
        return _open_file(path, axes, watch)
    folder = path if path.is_dir() else path.parent
    if not axes and not is_pattern and (stack := _open_by_index(path, folder, watch)):
        return stack
    return _open_folder(path, folder, path.name if is_pattern else None, axes, watch)


def _open_array(
    path: Path, axes: str | None, dataset: str | None, watch: Watch | None
) -> Stack | None:
    with path.open("rb") as file:
        head = file.read(_MATLAB_HEADER + len(HDF5_SIGNATURE))
    is_hdf5 = head.startswith(HDF5_SIGNATURE) or head[_MATLAB_HEADER:] == HDF5_SIGNATURE
    if not head and not watch:
        raise InputError(f"{path} is empty")
    if watch and (is_hdf5 or head.startswith(NPY_SIGNATURE)):
        raise InputError(f"{path} cannot be followed: only TIFF files and folders of them can")
    if is_hdf5:
        return open_hdf5(path, dataset, axes)
    refuse_unread_file(path, head)
    return open_npy(path, axes) if head.startswith(NPY_SIGNATURE) and dataset is None else None


def _open_by_index(path: Path, folder: Path, watch: Watch | None) -> Stack | None:
    for index in (folder / INDEX_NAME, folder / "Full resolution" / INDEX_NAME):
        if index.is_file():
            return open_ndtiff(index, watch)
    if watch:
        return None  # PrairieView's XML is not whole before the end
    scans = [path] if path.is_file() else [p for p in folder.glob("*.xml") if is_prairie_xml(p)]
    if len(scans) > 1:
        raise InputError(f"{folder} holds several PrairieView scans; name the XML file of one")
    return open_prairie(scans[0]) if scans else None


def _first_page(reader: TiffReader, watch: Watch | None) -> Page:
    if page := reader.next_page():
        return page
    if watch:
        raise NotYet
    raise InputError(f"{reader.path} is truncated: it holds no whole image")


def _open_file(path: Path, axes: str | None, watch: Watch | None) -> Stack:
    with TiffReader(path) as reader:
        first = _first_page(reader, watch)
        if is_image_stack(first) and not axes:
            return open_image_stack(first, [path], watch)
        scan = _scan_of(first, axes)
        belongs = None
        if watch:
            # Files that were there before are other recordings, unless the header says otherwise.
            earlier = set() if scan and scan.rolls_over else set(tiffs_in(path.parent))
            if watch.resumed_from is not None:
                earlier = {file for file in earlier if file.stat().st_mtime < watch.resumed_from}
            belongs = _rolls_on_from(path, earlier)
        stack = _open_pages(first, [path], axes, watch, belongs)
    is_part = PRAIRIE_NAME.search(stem_of(path)) or (
        scan and scan.rolls_over and any(later.exists() for later in successors(path)[:1])
    )
    if is_part and not watch:
        stack.notes.append("This file is one of a series. Name its folder to read them all.")
    if is_vendor_preview(path):
        stack.notes.append("This file is the microscope's preview, and not the movie.")
    return stack


def _scan_of(first: Page, axes: str | None) -> Scan | None:
    try:
        return read_scan(first)
    except InputError:
        if axes:  # they are the way round a faulty header
            return None
        raise


def _rolls_on_from(first: Path, earlier: set[Path]) -> Belongs:
    start, pattern = natural_key(first), pattern_of(first)

    def belongs(path: Path) -> bool:
        own = pattern_of(path)
        is_renumbered = own == pattern and natural_key(path)[:-2] == start[:-2]
        is_extended = own == f"{pattern}_*" and stem_of(path).startswith(stem_of(first))
        return (is_renumbered or is_extended) and path not in earlier

    return belongs


def _open_folder(
    path: Path, folder: Path, pattern: str | None, axes: str | None, watch: Watch | None
) -> Stack:
    listing = Listing(path, folder, pattern, is_growing=watch is not None)
    files, notes = listing.files, listing.notes
    with TiffReader(files[0]) as reader:
        first = reader.next_page() if "MMStack" in files[0].name and not axes else None
        if first and is_image_stack(first):
            stack = open_image_stack(first, files, watch)
            stack.notes += notes
            return stack
    files, is_of_series = listing.series()
    with TiffReader(files[0]) as reader:
        first = _first_page(reader, watch)
        is_one_image = reader.next_page() is None
        is_z_time = is_one_image and not watch
        scan = _scan_of(first, axes)
        speaks_for_itself = axes or (scan and scan.channels) or _spans_files(first)
        split = None if speaks_for_itself else split_by_place(files, is_z_time, notes)
        is_first_time_point = split and is_one_image and split.is_one_time_point()
        if watch and is_first_time_point and watch.awaits_more(len(files)):
            raise NotYet  # it may not be whole
        if split and len(split.files) > 1:
            stack = _open_split(split, is_of_series, watch)
        else:
            belongs = _of_place(split, min(split.files), is_of_series) if split else is_of_series
            note_gaps(files, notes)
            stack = _open_pages(first, files, axes, watch, belongs)
    stack.notes += notes
    stack.facts += listing.facts
    return stack


def _spans_files(first: Page) -> bool:
    table = None if PRAIRIE_NAME.search(stem_of(first.path)) else read_table(first)
    return table is not None and len(table.pages) > 1


def _of_place(split: FilesByPlace, key: tuple[int, ...], is_of_series: Belongs) -> Belongs:
    return lambda path: is_of_series(path) and split.key_of(path) == key


def _open_split(split: FilesByPlace, is_of_series: Belongs, watch: Watch | None) -> Stack:
    """A series for each place that the names give. Its files may hold further places."""
    values = split.values()

    def part(key: tuple[int, int, int]) -> Stack:
        files = split.files[key]
        with TiffReader(files[0]) as reader:
            first = _first_page(reader, watch)
            return _open_pages(first, files, None, watch, _of_place(split, key, is_of_series))

    parts = {key: part(key) for key in split.files}
    sample = parts[min(parts)]
    inner = sample.counts

    def images(wanted: Place) -> Images:
        outer, within = zip(*map(divmod, wanted, inner), strict=True)
        channel, plane, position = (numbers[n] for numbers, n in zip(values, outer, strict=True))
        if (channel, plane, position) in parts:
            for image in parts[channel, plane, position].images(Place(*within)):
                if image is None or image.place == within:
                    yield image and image._replace(place=wanted)

    channels, planes, positions = (len(v) * size for v, size in zip(values, inner, strict=True))
    names = tuple(map(str, values[0])) if len(values[0]) == channels > 1 else ()
    note_gaps(split.files[min(parts)], sample.notes)
    name = f"{sample.format} files, by their names"
    return Stack(
        name, images, channels, planes, positions, sample.fps, names, sample.notes, sample.facts
    )


def _open_pages(
    first: Page, files: list[Path], axes: str | None, watch: Watch | None, belongs: Belongs | None
) -> Stack:
    if axes:
        return _open_as_told(first, files, axes, Series(files, watch, belongs), watch is not None)
    if scan := read_scan(first):
        return open_scanimage(first, scan, Series(files, watch, belongs), watch)
    # PrairieView's OME-XML describes each cycle as if it stood alone.
    is_prairie = PRAIRIE_NAME.search(stem_of(first.path))
    table = None if is_prairie else read_table(first)
    if table is None:
        stack = open_plain(first, Series(files, watch, belongs))
        if watch and ".ome." in first.path.name and not is_prairie:
            stack.notes.append(
                f"{first.path.name} has no OME-XML yet, so each page is taken for a time point; "
                "if it has channels or planes, give axes."
            )
        return stack
    if len(table.pages) > 1:
        listed = table.files(first.path.parent)
        present = [file for file in listed if file.is_file()]
        if len(present) < len(listed):
            table.notes.append(f"{len(listed) - len(present)} of the set's files are missing.")
        files = present + [file for file in files if file.name not in table.pages]
    return open_ome(first, table, Series(files, watch, belongs), watch is not None)


def _open_as_told(
    first: Page, files: list[Path], text: str, series: Series, is_growing: bool
) -> Stack:
    scan = _scan_of(first, text)
    try:
        table = read_table(first)
    except InputError:  # the user's axes are the way round faulty XML
        table = None
    stored = table.stored if table else stated_shape(first)
    count = None
    if not is_growing and not text.lstrip().upper().startswith("T"):
        count = sum(page.samples for page in Series(files).pages() if page)
    axes = fit_axes(text, stored, count, first.path)
    stack = stack_in_turn("TIFF", series, axes)
    if scan and scan.frame_rate:
        stack.fps = scan.frame_rate / scan.averaged / axes.size("Z")
    else:
        stack.fps = table.fps if table else stated_rate(first, stack.notes)
    return stack
