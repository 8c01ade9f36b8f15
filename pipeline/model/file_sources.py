"""Data that was on disk before it was asked for, and so is too old to act on."""

import os
import time

from ..base.notices import notice
from ..base.stamp import Stamp, now
from .node import TimedSource
from .plan import Plan

UNKNOWN_AGE = 86_400.0
"""Added to a file's age when its data may be older than the file, by no telling how much."""


def modified_at(path: str | os.PathLike[str]) -> float:
    """When a file was last written, on the clock of stamps, and not later than now."""
    try:
        return now() - max(time.time() - os.stat(path).st_mtime, 0)
    except FileNotFoundError:  # it was moved on after it had been read
        return now()


class FileSource(TimedSource):
    """A source that can read finished files as fast as the graph takes them.

    Stamps then give the time of reading, so that latency and `max_age` measure the graph. Where
    they can reach an actuator that is not in a dry run, they give the age of the data instead.
    """

    _device = ""


def stored_stamp(source: FileSource, path: str | os.PathLike[str]) -> Stamp | None:
    """The stamp for data out of this file. None where the time of reading will do."""
    if not source._device or source.is_live():
        return None
    notice(
        f"It reads finished files, whose data is too old to fire '{source._device}'. To "
        "rehearse, play them at a camera's pace, or make that a dry run."
    )
    return source.new_stamp(modified_at(path) - UNKNOWN_AGE)


def tell_file_sources_of_devices(plan: Plan) -> None:
    nodes = {name: placed.node for name, placed in plan.nodes.items()}
    armed = {
        name
        for name, node in nodes.items()
        if "deadline" in node._layout.parameters and not getattr(node, "dry_run", True)
    }
    for name, node in nodes.items():
        if isinstance(node, FileSource):
            node._device = min(armed & plan.downstream([name], with_feedback=True), default="")
