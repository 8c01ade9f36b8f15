"""What became of each command, as a message and as a line of a CSV file."""

import csv
import datetime
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ranvier.pipeline import InputError, Stamp
from ranvier.pipeline.stamp import now

COLUMNS = "version", "wall_time", "time", "result", "reason", "origin", "seq", "age_ms", "command"
FORMAT_VERSION = 1
_LONGEST_COMMAND = 2000

Result = Literal["sent", "dry run", "refused", "failed", "safe"]


@dataclass(frozen=True)
class Outcome:
    """What became of a command, or a return to the safe state.

    Its stamp is that of the command, or of the last one before that return.
    """

    result: Result
    reason: str
    """Why it was refused, or why the output went safe."""
    command: str
    time: float
    """Seconds of `time.perf_counter()`, once the device had been told."""
    age: float | None
    """Seconds from the acquisition of the frame that caused the command until `time`."""


def as_text(command: object) -> str:
    with np.printoptions(linewidth=sys.maxsize, legacy="1.25"):
        return repr(command)[:_LONGEST_COMMAND]


class CommandLog:
    def __init__(self, path: Path, is_resumed: bool) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a" if is_resumed else "x", encoding="utf-8", newline="")
        except FileExistsError:
            raise InputError(f"the log {path} is there already; choose another name") from None
        self._rows = csv.writer(self._file)
        if not self._file.tell():
            self._rows.writerow(COLUMNS)
            self._file.flush()

    def write(self, outcome: Outcome, cause: Stamp | None) -> None:
        wall = datetime.datetime.now().astimezone()
        wall -= datetime.timedelta(seconds=now() - outcome.time)
        self._rows.writerow(
            [
                FORMAT_VERSION,
                wall.isoformat(timespec="microseconds"),
                f"{outcome.time:.6f}",
                outcome.result,
                outcome.reason,
                cause.origin if cause else "",
                cause.seq if cause else "",
                "" if outcome.age is None else f"{1000 * outcome.age:.3f}",
                outcome.command,  # a repr, so a user's text is in quotes and never a formula
            ]
        )
        self._file.flush()

    def close(self) -> None:
        self._file.close()
