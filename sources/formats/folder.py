"""What the names in a folder of TIFFs say: which files are the movie, and of what place each is."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from ranvier.pipeline import InputError

from .names import natural_key, stem_of

PRAIRIE_NAME = re.compile(r"_Cycle(\d+)_(?:\w+_)?Ch(\d+)_(\d+)$")
_WORD = r"(?<![a-z])(?:{})[_-]?(\d+)"
_CHANNEL = re.compile(_WORD.format("c|ch|chan|channel") + r"|(?<![a-z])chan([a-d])(?![a-z])")
_PLANE = re.compile(_WORD.format("z|plane"))
_POSITION = re.compile(_WORD.format("pos|position"))
_MOST_PLANES = 64

Key = tuple[int, int, int]
"""The channel, plane and position numbers in a name."""


def pattern_of(path: Path) -> str:
    stem = re.sub(r"(?<![a-z])chan[a-d](?![a-z])", "chan0", stem_of(path).casefold())
    return re.sub(r"\d+", "*", stem)


def choose_series(files: list[Path], notes: list[str]) -> tuple[list[Path], Callable[[Path], bool]]:
    """The files that make up the movie, and a test for those that appear later."""
    if any(PRAIRIE_NAME.search(stem_of(path)) for path in files):
        files = [path for path in files if PRAIRIE_NAME.search(stem_of(path))]
    counts = Counter(map(pattern_of, files))
    numbered = [pattern for pattern, count in counts.items() if count > 1]
    if len(files) > 1 and 2 * sum(counts[pattern] for pattern in numbered) <= len(files):
        return files, lambda _: True
    # A writer may leave its first file without a number, and call the next one "movie_1".
    heads = {p for p in counts if any(re.fullmatch(re.escape(p) + r"[_-]\*", q) for q in counts)}
    if len(numbered) > 1:
        raise InputError(
            f"{files[0].parent} holds several series ({', '.join(numbered[:4])}); name one by a "
            f'pattern in quotes, as in "{files[0].parent / "NAME"}*"'
        )
    pattern = numbered[0] if numbered else pattern_of(files[0])

    def belongs(path: Path) -> bool:
        own = pattern_of(path)
        return own == pattern or own in heads or own in (f"{pattern}_*", f"{pattern}-*")

    if strays := [path.name for path in files if not belongs(path)]:
        notes.append(f"Left out, as named unlike the series: {', '.join(strays[:5])}.")
    return list(filter(belongs, files)), belongs


@dataclass
class Split:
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


def split_by_place(files: list[Path], may_be_z_stack: bool, notes: list[str]) -> Split:
    cycles = [found for path in files if (found := PRAIRIE_NAME.search(stem_of(path)))]
    if cycles:
        has_planes = _cycles_are_volumes(cycles)
        if has_planes:
            notes.append(
                "Without PrairieView's XML, each cycle is taken for a time point and its files for "
                "planes; give axes to read them otherwise."
            )
        split = Split(lambda path: _prairie_key(path, has_planes))
    elif may_be_z_stack and _is_one_z_stack(files):
        notes.append("The names give planes and one time point. They are read as time points.")
        split = Split(lambda path: (_worded_key(path)[0], -1, _worded_key(path)[2]))
    else:
        split = Split(_worded_key)
    for path in files:
        split.files[split.key_of(path)].append(path)
    return split


def _is_one_z_stack(files: list[Path]) -> bool:
    keys = set(map(_worded_key, files))
    return len(keys) == len(files) and len({plane for _, plane, _ in keys}) > 1


def _cycles_are_volumes(names: list[re.Match[str]]) -> bool:
    lengths: dict[int, int] = {}
    for name in names:
        lengths[int(name[1])] = max(lengths.get(int(name[1]), 0), int(name[3]))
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

    return number(_CHANNEL), number(_PLANE), number(_POSITION)


def note_gaps(files: list[Path], notes: list[str]) -> None:
    """Say so if the numbering skips a file."""
    steps = []
    for before, after in pairwise(files):
        pairs = zip(natural_key(before), natural_key(after), strict=False)
        match [(old, new) for old, new in pairs if old != new]:
            case [(int(old), int(new))]:
                steps.append((new - old, after))
    gaps = [after for step, after in steps if step > 1]
    if gaps and 2 * len(gaps) <= len(steps):
        notes.append(f"The numbering skips files {len(gaps)} time(s), first before {gaps[0].name}.")
