"""What became of each command, as a message and as lines of a CSV file."""

import contextlib
import csv
import datetime
import math
import mmap
import os
import sys
import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError, Stamp
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.base.text import CsvWriter, from_cell

from .refusals import PULSE_RUNNING

COLUMNS = "version", "wall_time", "time", "result", "reason", "origin", "seq", "age_ms", "command"
FORMAT_VERSION = 2
INTENT = "intent"
"""The result of the line that is written before the device is touched. Version 1 has none."""
MAY_HAVE_FIRED = "may have fired"

_SYNC_EVERY = 0.5
_CLOSE_PATIENCE = 5.0
_MOST_WAITING = 256 << 20
"""Bytes of lines that may wait for a disk that has stalled."""
_ROW_OVERHEAD = 500

Result = Literal["sent", "dry run", "refused", "failed", "safe", "not safe"]


@dataclass(frozen=True)
class Outcome:
    """What became of a command, or of a return to the safe state.

    Its stamp is that of the command, or of the last one before that return.
    """

    result: Result
    reason: str
    """Why it was refused or failed, or why the output was to go safe."""
    command: str
    time: float
    """Seconds of `time.perf_counter()`, once the device had been told."""
    age: float | None
    """Seconds from the acquisition of the frame that caused the command until `time`."""


def as_text(command: object) -> str:
    """Its repr, with every element and digit of its arrays."""
    with contextlib.ExitStack() as options:
        options.enter_context(np.printoptions(legacy="1.25", override_repr=_array_as_text))
        if printing := sys.modules.get("torch._tensor_str"):
            whole = {"threshold": math.inf, "linewidth": sys.maxsize, "precision": 17}
            options.enter_context(printing.printoptions(**whole))
        return repr(command)


def _array_as_text(array: NDArray[Any]) -> str:
    if array.size > 100:  # NumPy's own repr is some twenty times slower
        return f"array({array.tolist()}, dtype={array.dtype})"
    with np.printoptions(linewidth=sys.maxsize, threshold=100, floatmode="unique"):
        return np.array_repr(array)


class CommandLog:
    """An actuator's CSV log. Its own threads write and sync it, so that no caller has to wait."""

    def __init__(self, path: Path, is_resumed: bool) -> None:
        self._path = path
        if is_resumed:
            _drop_partial_line(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            mode = "a" if is_resumed else "x"
            self._file = path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")
        except FileExistsError:
            raise InputError(f"the log {path} is there already; choose another name") from None
        self._descriptor = self._file.fileno()
        self._rows = CsvWriter(self._file)
        self._changed = threading.Condition()
        self._waiting: deque[tuple[tuple[object, ...], int]] = deque()
        self._waiting_bytes = self._queued = self._written = 0
        self._error: InputError | None = None
        self._is_closing = False
        self._all_written = threading.Event()
        if not self._file.tell():
            self._queue(COLUMNS, 0)
        threading.Thread(target=self._keep_writing, name="ranvier-log", daemon=True).start()
        self._syncer = threading.Thread(target=self._keep_syncing, name="ranvier-sync", daemon=True)
        self._syncer.start()

    def write(self, outcome: Outcome, cause: Stamp | None) -> None:
        """Queue a line. It neither waits nor raises."""
        self._add(outcome.result, outcome.reason, outcome.command, outcome.time, outcome.age, cause)

    def write_intent(self, command: str, cause: Stamp) -> None:
        at = now()
        self._add(INTENT, "", command, at, at - cause.time, cause)

    def wait(self, timeout: float) -> bool:
        """Whether every line so far has reached the system, and so would outlast this process."""
        with self._changed:
            wanted = self._queued
            self._changed.wait_for(lambda: self._written >= wanted or self._error, timeout)
            return self._written >= wanted and not self._error

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """Wait for as long as the disk makes progress. Raises if a line may be missing."""
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        written = -1
        while self._syncer.is_alive() and written < (written := self._written):
            self._syncer.join(_CLOSE_PATIENCE)
        if self._waiting:
            self._fail(f"its disk has stalled, and its last {len(self._waiting)} lines are missing")
        self.check()

    def _add(
        self,
        result: str,
        reason: str,
        command: str,
        at: float,
        age: float | None,
        cause: Stamp | None,
    ) -> None:
        wall = datetime.datetime.now().astimezone() - datetime.timedelta(seconds=now() - at)
        when = wall.isoformat(timespec="microseconds"), f"{at:.6f}"
        frame = (cause.origin, cause.seq) if cause else ("", "")
        age_ms = "" if age is None else f"{np.ceil(1e6 * age) / 1e3:.3f}"
        row = FORMAT_VERSION, *when, result, reason, *frame, age_ms, command
        self._queue(row, len(command) + _ROW_OVERHEAD)

    def _queue(self, row: tuple[object, ...], size: int) -> None:
        with self._changed:
            if self._waiting_bytes > _MOST_WAITING:
                self._fail(f"over {_MOST_WAITING >> 20} MiB of it wait for the disk")
            if not self._error:
                self._waiting.append((row, size))
                self._waiting_bytes += size
                self._queued += 1
                self._changed.notify_all()

    def _fail(self, why: object) -> None:
        with self._changed:
            self._error = self._error or InputError(f"cannot write the log {self._path}: {why}")
            self._changed.notify_all()

    def _keep_writing(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._is_closing)
                    if not self._waiting:
                        return
                    batch = [*self._waiting]
                self._rows.writerows(row for row, _ in batch)
                self._file.flush()
                with self._changed:
                    self._waiting_bytes -= sum(self._waiting.popleft()[1] for _ in batch)
                    self._written += len(batch)
                    self._changed.notify_all()
        except OSError as error:
            self._fail(error)
        finally:
            self._all_written.set()

    def _keep_syncing(self) -> None:
        synced, is_last = 0, False
        try:
            with contextlib.closing(self._file):
                while not is_last:
                    is_last = self._all_written.wait(_SYNC_EVERY)
                    if synced < (synced := self._written):
                        os.fsync(self._descriptor)
        except OSError as error:
            self._fail(error)


def _drop_partial_line(path: Path) -> None:
    """A process that was killed while it wrote leaves one, which would swallow the next line."""
    if path.is_file() and path.stat().st_size:
        with path.open("r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                last = content.rfind(b"\r\n")
            file.truncate(last + 2 if last >= 0 else 0)


class Command(NamedTuple):
    """A command, or a return to the safe state, as a log tells of it."""

    time: float
    result: str
    reason: str
    seq: int | None
    command: str
    age: float | None
    """Seconds since the frame that caused it."""
    origin: str = ""


def read_log(path: Path) -> list[Command]:
    """One entry for each command and each return to the safe state, from a log of any version.

    An intent that has no outcome comes as the result "failed", with the reason "may have fired".
    """
    entries: list[Command] = []
    unresolved: int | None = None
    for line, row in _read_rows(path):
        try:
            entry = _read_entry(row)
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if entry.result == INTENT:
            unresolved = len(entries)
            entry = entry._replace(result="failed", reason=MAY_HAVE_FIRED)
        elif entry.result in ("safe", "not safe"):
            unresolved = None if entry.reason.startswith("restart") else unresolved
        elif unresolved is not None and entry.reason != PULSE_RUNNING:  # which is a later command's
            # The intent's text is whole, even if this line was cut.
            entry, unresolved = entry._replace(command=entries.pop(unresolved).command), None
        entries.append(entry)
    return entries


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    limit = csv.field_size_limit(2**31 - 1)
    try:
        # A run that was killed may have stopped in mid-line, or in mid-character.
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            table = csv.DictReader(file)
            rows = [(table.line_num, row) for row in table if any(row.values())]
            header = table.fieldnames or COLUMNS
    finally:
        csv.field_size_limit(limit)
    missing = [name for name in COLUMNS if name not in header]
    if missing and (rows or not ",".join(COLUMNS).startswith(",".join(header))):
        raise InputError(
            f"{path} has no column '{missing[0]}': its first line must be {','.join(COLUMNS)}. "
            "If a spreadsheet has saved it, use the original"
        )
    return rows[:-1] if rows and None in rows[-1][1].values() else rows


def _read_entry(row: dict[str, str]) -> Command:
    def number(column: str) -> float:
        with contextlib.suppress(ValueError):
            if math.isfinite(value := float(row[column])) or column == "age_ms":
                return value
        raise ValueError(f"{column} must be a plain number, not {row[column]!r:.40}")

    if None in row.values():
        raise ValueError("it has too few columns")
    if (version := number("version")) > FORMAT_VERSION:
        raise ValueError("it was written by a later Ranvier; upgrade to read it")
    if row["result"] not in (results := (*get_args(Result), INTENT)):
        raise ValueError(f"result must be one of {', '.join(results)}, not {row['result']!r:.40}")
    texts = row["reason"], row["command"], row["origin"]
    reason, command, origin = map(from_cell, texts) if version > 1 else texts
    seq = int(number("seq")) if row["seq"] else None
    age = number("age_ms") / 1e3 if row["age_ms"] else None
    return Command(number("time"), row["result"], reason, seq, command, age, origin)
