"""A results folder: having it to oneself, and writing its summary even on a full disk."""

import contextlib
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from ranvier.pipeline import EdgeStats, InputError, Stats
from ranvier.pipeline.base.files import atomic_write, draft_of
from ranvier.pipeline.stats.stored import stats_to_plain

SUMMARY_VERSION = 1
SUMMARY, STATS, REPORT = "summary.json", "stats.json", "report.html"
FAILED_STARTS = "failed-starts"
_RUNNING = ".running"
_DRAFTS = {name: draft_of(Path(name)).name for name in (SUMMARY, STATS)}
_RESERVED = {_DRAFTS[SUMMARY]: 64 << 10, _DRAFTS[STATS]: 128 << 10}


class ResultsFolder:
    """`products` are the patterns of what the command writes. A folder that has any is refused."""

    def __init__(self, out: Path | None, command: str, products: tuple[str, ...]) -> None:
        self.patterns = [*products]
        try:
            self.path = out or _new_folder(f"{command}-{time.strftime('%Y%m%d-%H%M%S')}")
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            name = f"--out {out}" if out else "ranvier-out"
            raise InputError(f"{name} cannot be made a folder: {error.strerror}") from None
        try:
            self._claim()
        except OSError as error:
            raise InputError(f"--out {self.path} cannot be written: {error.strerror}") from None

    def products(self) -> list[str]:
        """Those that are there, as paths from the folder."""
        found = (path for pattern in self.patterns for path in sorted(self.path.glob(pattern)))
        names = dict.fromkeys(path.relative_to(self.path).as_posix() for path in found)
        return [name for name in names if name not in (_RUNNING, FAILED_STARTS, *_RESERVED)]

    def save(self, summary: dict[str, Any], stats: Stats | None) -> None:
        write_summary(self.path, summary, stats)
        with contextlib.suppress(OSError):  # as much as there is, for the next one
            self._reserve()

    def release(self) -> None:
        for name in (*_RESERVED, _RUNNING):
            (self.path / name).unlink(missing_ok=True)

    def _claim(self) -> None:
        try:
            (self.path / _RUNNING).touch(exist_ok=False)  # of two at one instant, one fails
        except FileExistsError:
            raise InputError(
                f"--out {self.path} belongs to a run that is still going, or was killed; choose "
                "another folder"
            ) from None
        try:
            self._set_aside_failed_start()
            for name in (SUMMARY, *self.products(), STATS):
                if (self.path / name).exists():
                    raise InputError(
                        f"--out {self.path} holds an earlier run's {name}; choose another folder"
                    )
            self._reserve()
        except BaseException:
            self.release()
            raise

    def _reserve(self) -> None:
        for name, size in _RESERVED.items():
            # Random, or a file system that compresses would set nothing aside.
            (self.path / name).write_bytes(os.urandom(size))

    def _set_aside_failed_start(self) -> None:
        try:
            left = [*json.loads((self.path / SUMMARY).read_bytes())["files_without_data"]]
        except (OSError, ValueError, LookupError, TypeError):
            return
        places = (self.path / FAILED_STARTS / str(number) for number in itertools.count(1))
        aside = next(place for place in places if not place.exists())
        for name in (*map(str, left), REPORT, STATS, SUMMARY):
            source = self.path / name
            if source.exists() and self.path.resolve() in source.resolve().parents:
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                source.rename(aside / name)


def _new_folder(name: str, number: int = 1) -> Path:
    """Two commands may start within one second."""
    folder = Path("ranvier-out", name if number == 1 else f"{name}-{number}")
    folder.parent.mkdir(exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return _new_folder(name, number + 1)
    return folder


def drawn_edges(stats: Stats) -> dict[str, EdgeStats]:
    """Without those between private ports, which the graph adds by itself."""
    return {name: edge for name, edge in stats.edges.items() if "._" not in name}


def write_summary(folder: Path, summary: dict[str, Any], stats: Stats | None = None) -> None:
    """Write `summary.json`, with the format version and each edge's counts.

    The histograms and restarts, which a report needs and a reader does not, go in `stats.json`.
    """
    content = {"format_version": SUMMARY_VERSION, **summary}
    if stats is not None:
        counts = "sent", "delivered", "dropped", "reasons"
        content["edges"] = {
            name: {key: getattr(edge, key) for key in counts}
            for name, edge in drawn_edges(stats).items()
        }
    # JSON has no NaN, and a loss that has become one must not cost the summary.
    content = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
    text = json.dumps(content, indent=2)
    try:
        _replace(folder, SUMMARY, text)
    except OSError:  # it has outgrown its room, and comes before the histograms
        (folder / _DRAFTS[STATS]).unlink(missing_ok=True)
        _replace(folder, SUMMARY, text)
    if stats is not None:
        stored = {"format_version": SUMMARY_VERSION, **stats_to_plain(stats)}
        _replace(folder, STATS, json.dumps(stored))


def _replace(folder: Path, name: str, text: str) -> None:
    with atomic_write(folder / name, reserved=True) as file:
        file.write(f"{text}\n".encode())
