"""Noting what a kill, a full disk or a bad copy has taken from a folder."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ranvier.pipeline import InputError


class Losses:
    """Sentences on what a folder lacks, each once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._texts: dict[str, None] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def of(self, path: Path, outcome: str, state: str = "") -> None:
        if not state:
            size = path.stat().st_size if path.is_file() else None
            state = "missing" if size is None else "cut short or damaged" if size else "empty"
        self.add(f"{path.relative_to(self._root).as_posix()} is {state}, so {outcome}.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)


def read_object(path: Path) -> dict[str, Any] | None:
    """None unless the file holds a whole JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) else None


def read_versioned(path: Path, newest: int, outcome: str, losses: Losses) -> dict[str, Any]:
    """Empty for a file that is missing or damaged. Raises InputError for a later version."""
    content = read_object(path) or {}
    if not isinstance(version := content.get("format_version"), int):
        if path.exists():
            losses.of(path, outcome)
        return {}
    if version > newest:
        raise InputError(f"{path} was written by a later Ranvier; upgrade to read it")
    return content
