"""Lists of cell ids, as users type them and as their programs save them."""

import codecs
import csv
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ranvier.pipeline import InputError

_TYPED = re.compile(r"[\d\s,;\-–\[\]]*")
_RANGE = re.compile(r"(\d+)-(\d+)")
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # a spreadsheet's errors begin with # too
_TITLES = "cell", "cells", "id", "ids", "cell_id", "reject", "rejected"
Span = tuple[int, int]
"""The first id and the last."""


def read_ids(given: str) -> list[Span]:
    """From text such as "3,7,10-12", or from the file that it names."""
    if _TYPED.fullmatch(given):
        return _parse(given, "--reject")
    if not (path := Path(given)).is_file():
        raise InputError(f"--reject {given} is neither a list such as 3,7,10-12 nor a file")
    spans = _parse(_read(path), f"--reject {path}")
    if len(spans) > 2 and {*spans} <= {(0, 0), (1, 1)}:
        raise InputError(
            f"--reject {path} seems to mark cells with 0 and 1; list their ids instead"
        )
    return spans


def among(spans: list[Span], ids: Collection[int]) -> list[int]:
    """Ids have gaps, so only the ends of a range must be cells."""
    if unknown := sorted({end for span in spans for end in span} - set(ids)):
        listed = ", ".join(map(str, unknown[:10])) + ", …" * (len(unknown) > 10)
        raise InputError(
            f"--reject names {listed}, but the results have no such cell; it takes the numbers in "
            "`ids` and `silent_ids`, and not their rows"
        )
    return sorted(cell for cell in ids if any(first <= cell <= last for first, last in spans))


def _read(path: Path) -> str:
    try:
        if path.suffix.lower() == ".npy":
            array = np.load(path).squeeze()
            if array.ndim > 1 or array.dtype.kind not in "iuf":
                raise ValueError
            return " ".join(map(str, array.ravel().tolist()))
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except (ValueError, EOFError):
        raise InputError(
            f"--reject {path} must hold cell ids, as text, CSV or an .npy array of one dimension"
        ) from None
    lines = [kept for line in text.splitlines() if (kept := _COMMENT.sub("", line).rstrip())]
    return "\n".join(_column(lines, path))


def _column(lines: list[str], path: Path) -> list[str]:
    """That of the ids, if the lines are a table with a header."""
    separator = next((each for each in "\t;" if lines and each in lines[0]), ",")
    header, *rows = [*csv.reader(lines, delimiter=separator)] or [[]]
    titles = [title.strip().lower() for title in header]
    if len(named := [title for title in titles if title in _TITLES]) > 1:
        raise InputError(
            f"--reject {path} has the columns {' and '.join(named)}; keep one, with only the ids "
            "to reject"
        )
    column = titles.index(named[0]) if named else None
    if column is None and len(titles) == 2 and not titles[0]:  # pandas writes its index first
        column = 1
    return lines if column is None else [row[column] for row in rows if column < len(row)]


def _parse(text: str, origin: str) -> list[Span]:
    spans = []
    for word in re.findall(r"""[^\s,;\[\]"']+""", re.sub(r"(?<=\d) *[-–] *(?=\d)", "-", text)):
        try:
            found = _RANGE.fullmatch(word)
            first, last = map(float, found.groups() if found else [word.removeprefix("cell_")] * 2)
            if not (0 <= first <= last and first.is_integer() and last.is_integer()):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{origin} has {word[:40]!r}, which is neither an id nor a range such as 10-12"
            ) from None
        spans.append((int(first), int(last)))
    return spans
