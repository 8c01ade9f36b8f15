"""The names of TIFF files: which count, and in what order."""

import os
import re
from pathlib import Path

_TIFF_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|btf|tf8|stk)$", re.IGNORECASE)


def stem_of(path: Path) -> str:
    return _TIFF_SUFFIX.sub("", path.name)


def natural_key(path: Path) -> tuple[int | str, ...]:
    parts = re.split(r"(\d+)", stem_of(path).casefold())
    return tuple(int(part) if odd % 2 else part for odd, part in enumerate(parts))


def numbers_apart(before: Path, after: Path) -> int | None:
    """By how much the one number in which two names differ rises. None if they differ otherwise."""
    pairs = zip(natural_key(before), natural_key(after), strict=False)
    match [(old, new) for old, new in pairs if old != new]:
        case [(int(old), int(new))]:
            return new - old
    return None


def is_tiff_name(name: str) -> bool:
    return not name.startswith((".", "~")) and _TIFF_SUFFIX.search(name) is not None


def tiffs_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        names = [entry.name for entry in entries if is_tiff_name(entry.name) and entry.is_file()]
    return sorted((folder / name for name in names), key=natural_key)


def successors(path: Path) -> list[Path]:
    """The names that may come next: each number raised by one, the last first."""
    stem = stem_of(path)
    return [
        path.with_name(f"{stem[: n.start()]}{int(n[0]) + 1:0{len(n[0])}}{path.name[n.end() :]}")
        for n in reversed(list(re.finditer(r"\d+", stem)))
    ]
