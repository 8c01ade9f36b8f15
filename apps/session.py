"""What every command that runs a graph does: find a folder, show progress, write a summary."""

import dataclasses
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ranvier.pipeline import Histogram, InputError, Run, Stats

SUMMARY_VERSION = 1
_REFRESH = 0.5
_PLAIN_LINE_EVERY = 5.0


@dataclasses.dataclass(frozen=True)
class Status:
    done: float
    total: float | None
    note: str = ""


def prepare_folder(out: Path | None, command: str, *products: str) -> Path:
    """Make the results folder. Refuses one that holds a summary or any of `products` already."""
    out = out or Path("ranvier-out", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}")
    for name in ("summary.json", *products):
        if (out / name).exists():
            raise InputError(f"--out {out} holds an earlier run's {name}; choose another folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out} cannot be made a folder: {error.strerror}") from None
    return out


def follow(run: Run, unit: str, status: Callable[[Stats], Status]) -> bool:
    """Show progress on standard error until the run ends. False if Ctrl-C stopped it early."""
    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    printed = time.monotonic()
    hidden = not console.is_terminal
    with Progress(
        *columns, TimeElapsedColumn(), console=console, auto_refresh=False, disable=hidden
    ) as bar:
        task = bar.add_task(unit, total=None)
        try:
            while True:
                ended = _has_ended(run)
                now = status(run.stats())
                text = f"{unit}, {now.note}" if now.note else unit
                bar.update(
                    task, completed=now.done, total=now.total, description=text, refresh=True
                )
                if hidden and (ended or time.monotonic() - printed > _PLAIN_LINE_EVERY):
                    printed = time.monotonic()
                    of_total = "" if now.total is None else f"/{now.total:.0f}"
                    print(f"{now.done:.0f}{of_total} {text}", file=sys.stderr, flush=True)
                if ended:
                    return True
        except KeyboardInterrupt:
            run.stop()
            return False


def _has_ended(run: Run) -> bool:
    try:
        run.wait(_REFRESH)
    except TimeoutError:
        return False
    return True


def milliseconds(histogram: Histogram) -> dict[str, float | None]:
    """The median, 99th percentile and maximum, each None if nothing was timed."""
    percents = {"p50": 50, "p99": 99, "max": 100}
    values = {name: 1e3 * histogram.percentile(percent) for name, percent in percents.items()}
    return {name: None if math.isnan(value) else round(value, 3) for name, value in values.items()}


def write_summary(folder: Path, summary: dict[str, Any], stats: Stats | None = None) -> None:
    """Write `summary.json`, with the format version and each edge's counts."""
    content = {"format_version": SUMMARY_VERSION, **summary}
    if stats is not None:
        content["edges"] = {
            name: {
                "sent": e.sent,
                "delivered": e.delivered,
                "dropped": e.dropped,
                "reasons": e.reasons,
            }
            for name, e in stats.edges.items()
        }
    text = json.dumps(content, indent=2, allow_nan=False)
    (folder / "summary.json").write_text(text + "\n", encoding="utf-8")
