"""What every command that runs a graph does: find a folder, show progress, write a summary."""

import contextlib
import dataclasses
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ranvier.pipeline import Histogram, InputError, Run, Stats
from ranvier.pipeline.stored_stats import stats_to_plain
from ranvier.sinks import View
from ranvier.sinks.view.health import Monitor, deadlines_of

from .terminal import Display

SUMMARY_VERSION = 1
STATS = "stats.json"
_REFRESH = 0.5


@dataclasses.dataclass(frozen=True)
class Status:
    done: float
    total: float | None
    note: str = ""


def prepare_folder(out: Path | None, command: str, *products: str) -> Path:
    """Make the results folder. Refuses one that holds a summary or any of `products` already."""
    out = out or _new_folder(f"{command}-{time.strftime('%Y%m%d-%H%M%S')}")
    for name in ("summary.json", *products):
        if (out / name).exists():
            raise InputError(f"--out {out} holds an earlier run's {name}; choose another folder")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--out {out} cannot be made a folder: {error.strerror}") from None
    return out


def _new_folder(name: str, number: int = 1) -> Path:
    """Two commands may start within one second."""
    folder = Path("ranvier-out", name if number == 1 else f"{name}-{number}")
    folder.parent.mkdir(exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return _new_folder(name, number + 1)
    return folder


def open_view(is_wanted: bool) -> contextlib.AbstractContextManager[View | None]:
    """For --view. Enter it before the launch, so that a taken port stops no experiment."""
    return View() if is_wanted else contextlib.nullcontext()


def follow(
    run: Run, unit: str, status: Callable[[Stats], Status], view: View | None = None
) -> bool:
    """Show the run on standard error, and on the page, until it ends.

    False if Ctrl-C or the page stopped it early. Raises NodeError if that cut a node short.
    """
    run._supervisor.saves_results = True
    monitor = Monitor(run)
    if view:
        view.show(run)

    def show(has_ended: bool) -> None:
        stats = run.stats()
        now = status(stats)
        of_total = "" if now.total is None else f"/{now.total:.0f}"
        progress = ", ".join(filter(None, [f"{now.done:.0f}{of_total} {unit}", now.note]))
        if view:
            view.progress = progress
        if has_ended or display.is_due():
            health = monitor.assess(stats, deadlines_of(run), whole_run=has_ended)
            display.show(progress, now.done / now.total if now.total else None, health, has_ended)

    with Display() as display:
        try:
            while not _has_ended(run):
                show(False)
            show(True)
        except KeyboardInterrupt:
            run.stop()
            return False
    return not (view and view.was_stopped)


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
    """Write `summary.json`, with the format version and each edge's counts.

    The histograms and restarts, which a report needs and a reader does not, go in `stats.json`.
    """
    content = {"format_version": SUMMARY_VERSION, **summary}
    if stats is not None:
        stored = {"format_version": SUMMARY_VERSION, **stats_to_plain(stats)}
        (folder / STATS).write_text(json.dumps(stored) + "\n", encoding="utf-8")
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
