"""What the names in a folder of TIFFs say: which files are the movie, and of what place each is."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ranvier.pipeline import InputError

from .names import natural_key, numbers_apart, stem_of
from .prairie import scans_volumes
from .stack import warn
from .strays import left_out
from .tiff import count_pages

PRAIRIE_NAME = re.compile(r"_Cycle(\d+)_(?:\w+_)?Ch(\d+)_(\d+)$")
_WORD = r"(?<![a-z])(?:{})[_-]?(\d+)"
_CHANNEL = re.compile(_WORD.format("c|ch|chan|channel") + r"|(?<![a-z])chan([a-d])(?![a-z])")
_PLANE = re.compile(_WORD.format("z|plane"))
_THOR_PLANE = re.compile(r"^chan[a-d]_\d+_\d+_(\d+)_\d+$")
_POSITION = re.compile(_WORD.format("pos|position"))
_MOST_PLANES = 64
_MOST_SNAPSHOTS = 16
"""So few pictures beside a longer stack may not be the movie."""

Key = tuple[int, int, int]
"""The channel, plane and position numbers in a name."""


def pattern_of(path: Path) -> str:
    stem = re.sub(r"(?<![a-z])chan[a-d](?![a-z])", "chan0", stem_of(path).casefold())
    return re.sub(r"\d+", "*", stem)


def choose_series(files: list[Path], notes: list[str]) -> tuple[list[Path], Callable[[Path], bool]]:
    """The files that make up the movie, and a test for those that appear later."""
    named = [path for path in files if PRAIRIE_NAME.search(stem_of(path))] or files
    counts = Counter(map(pattern_of, named))
    numbered = [pattern for pattern, count in counts.items() if count > 1]
    # A writer may leave its first file without a number, and call the next one "movie_1".
    heads = {p for p in counts if any(re.fullmatch(re.escape(p) + r"[_-]\*", q) for q in counts)}
    if len(counts) - len(heads) > 1 and 2 * sum(counts[p] for p in numbered) <= len(named):
        return _unlike_files(files, notes), lambda _: True
    if len(numbered) > 1:
        raise _several_series(files[0].parent, numbered)
    pattern = numbered[0] if numbered else pattern_of(named[0])

    def belongs(path: Path) -> bool:
        own = pattern_of(path)
        return own == pattern or own in heads or own in (f"{pattern}_*", f"{pattern}-*")

    series = list(filter(belongs, files))
    if strays := [path for path in files if not belongs(path)]:
        notes.append(left_out(strays, "named unlike the series"))
    if strays and len(series) <= _MOST_SNAPSHOTS and count_pages(series[0], 2) < 2:
        for stray in strays:
            with contextlib.suppress(InputError):  # a stray need not be readable
                if count_pages(stray, _MOST_SNAPSHOTS + 1) > _MOST_SNAPSHOTS:
                    numbered = [pattern, stray.name]
        if len(numbered) > 1:
            raise _several_series(files[0].parent, numbered)
    return series, belongs


def _several_series(folder: Path, names: list[str]) -> InputError:
    return InputError(
        f"{folder} holds several series ({', '.join(names[:4])}); name one by a pattern in "
        f'quotes, as in "{folder / "NAME"}*"'
    )


def _unlike_files(files: list[Path], notes: list[str]) -> list[Path]:
    """Among stacks, a single picture is a mean or a reference."""
    stills = [path for path in files if count_pages(path, 2) == 1]
    if 0 < len(stills) < len(files):
        notes.append(left_out(stills, "single pictures beside a stack"))
        files = sorted(set(files) - set(stills), key=natural_key)
    if len(files) > 1:
        notes.append(
            f"The {len(files)} files are named unlike each other. They are read as one movie, in "
            f"the order of their names, from {files[0].name} to {files[-1].name}."
        )
    return files


@dataclass
class FilesByPlace:
    """A series' files, sorted by the place that their names give."""

    key_of: Callable[[Path], Key]
    files: dict[Key, list[Path]] = field(default_factory=lambda: defaultdict(list))

    def is_one_time_point(self) -> bool:
        """Whether the names give places, and none of them has a second file."""
        names_a_place = any(number >= 0 for key in self.files for number in key)
        return names_a_place and all(len(files) == 1 for files in self.files.values())

    def values(self) -> list[list[int]]:
        """The channel, plane and position numbers that occur."""
        return [sorted(set(numbers)) for numbers in zip(*self.files, strict=True)]


def split_by_place(files: list[Path], may_be_z_stack: bool, notes: list[str]) -> FilesByPlace:
    cycles = [found for path in files if (found := PRAIRIE_NAME.search(stem_of(path)))]
    if cycles:
        stated = scans_volumes(files[0].parent)
        lengths: dict[int, int] = {}
        for name in cycles:
            lengths[int(name[1])] = max(lengths.get(int(name[1]), 0), int(name[3]))
        has_planes = _are_volumes(lengths) if stated is None else stated
        if has_planes and stated is None:
            notes.append(
                "Without PrairieView's XML, each cycle is taken for a time point and its files for "
                "planes; give axes to read them otherwise."
            )
        is_unsure = stated is None and len(lengths) == 1
        split = FilesByPlace(
            _doubting_key(lengths) if is_unsure else lambda p: _prairie_key(p, has_planes)
        )
    elif may_be_z_stack and _is_one_z_stack(files):
        notes.append("The names give planes and one time point. They are read as time points.")
        split = FilesByPlace(lambda path: (_worded_key(path)[0], -1, _worded_key(path)[2]))
    else:
        split = FilesByPlace(_worded_key)
    for path in files:
        split.files[split.key_of(path)].append(path)
    return split


def _is_one_z_stack(files: list[Path]) -> bool:
    keys = set(map(_worded_key, files))
    return len(keys) == len(files) and len({plane for _, plane, _ in keys}) > 1


def _doubting_key(lengths: dict[int, int]) -> Callable[[Path], Key]:
    """A first cycle is taken for a time series. A second that follows may show that it was none."""

    def key_of(path: Path) -> Key:
        if name := PRAIRIE_NAME.search(stem_of(path)):
            is_second = len(lengths) == 1 and int(name[1]) not in lengths
            lengths[int(name[1])] = max(lengths.get(int(name[1]), 0), int(name[3]))
            if is_second and _are_volumes(lengths):
                warn(
                    "Without PrairieView's XML, each file is taken for a time point, but the "
                    "cycles are as short as volumes; if they are, give axes."
                )
        return _prairie_key(path, False)

    return key_of


def _are_volumes(lengths: dict[int, int]) -> bool:
    """`lengths` are those of the cycles, by number."""
    *whole, last = (lengths[cycle] for cycle in sorted(lengths))
    return len(set(whole)) == 1 and last <= whole[0] and 1 < whole[0] <= _MOST_PLANES


def _prairie_key(path: Path, has_planes: bool) -> Key:
    name = PRAIRIE_NAME.search(stem_of(path))
    return (int(name[2]), int(name[3]) if has_planes else -1, -1) if name else (-1, -1, -1)


def _worded_key(path: Path) -> Key:
    stem = stem_of(path).casefold()

    def number(word: re.Pattern[str]) -> int:
        *_, found = None, *word.finditer(stem)
        if found is None:
            return -1
        return int(found[1]) if found[1] else "abcd".index(found[2]) + 1

    return number(_CHANNEL), max(number(_PLANE), number(_THOR_PLANE)), number(_POSITION)


def note_gaps(files: list[Path], notes: list[str]) -> None:
    """Say so if the numbering skips a file."""
    steps = [(n, after) for path, after in pairwise(files) if (n := numbers_apart(path, after))]
    gaps = [after for step, after in steps if step > 1]
    if gaps and 2 * len(gaps) <= len(steps):
        notes.append(f"The numbering skips files {len(gaps)} time(s), first before {gaps[0].name}.")
