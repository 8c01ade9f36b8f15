"""The launching process's part of a recording: its folder, its start and its end."""

import json
import os
import shutil
from pathlib import Path

from ..errors import InputError, RecordingError
from ..metrics import Stats
from ..plan import Plan
from ..runtime.reports import Failure
from ..stamp import now
from ..stored_stats import stats_to_plain
from . import events
from .files import Folder, Write
from .journal import cannot_write
from .manifest import describe_run

_RESERVE = ".end.json.part"
_RESERVED_PER_NODE = 64 << 10


class Recorder:
    """Raises InputError for a folder that holds a recording or cannot be written."""

    def __init__(self, where: str | os.PathLike[str], plan: Plan, engine: str) -> None:
        path = Path(where).absolute()
        self.folder = Folder(path)
        self._delivered = Folder(path)
        self._has_failed = False
        self._reserved = _RESERVED_PER_NODE * len(plan.nodes)
        manifest = json.dumps(describe_run(plan, engine), indent=1, allow_nan=False)
        taken = InputError(f"{where} holds an earlier recording; choose another folder")
        if (path / "run.json").exists():
            raise taken
        try:
            path.mkdir(parents=True, exist_ok=True)
            try:
                (path / "logs").mkdir()  # of two runs that start at once, one gets no further
            except FileExistsError:
                raise taken from None
            try:
                # Room for the last words, taken now in case the disk fills.
                self.folder.write(_RESERVE, 0, b" " * self._reserved)
                self.folder.write("run.json", 0, manifest.encode())
            except OSError:
                self.discard_if_empty()
                raise
        except OSError as error:
            raise InputError(f"cannot record to {where}: {error.strerror}") from None

    def discard_if_empty(self) -> None:
        """After a launch that failed, free the folder for the next try, unless it holds data."""
        path = self.folder.path
        self.folder.close_all()
        for log in path.glob("logs/*.log"):
            if any(isinstance(e, events.Sent) and not e.digest for e in events.read_log(log)):
                return
        shutil.rmtree(path / "logs")
        for name in ("run.json", _RESERVE):
            (path / name).unlink(missing_ok=True)

    def take_delivery(self, writes: list[Write]) -> RecordingError | None:
        """Write what a node on another host has recorded. Only the first error is returned."""
        if not self._has_failed:
            try:
                for name, offset, data in writes:
                    self._delivered.write(name, offset, data)
            except OSError as error:
                self._has_failed = True
                return cannot_write(self.folder, error)
        return None

    def finish(self, stats: Stats, failures: list[Failure]) -> None:
        """Write `end.json`, once all that it vouches for is on the disk."""
        path = self.folder.path
        self.folder.close_all()
        self._delivered.close_all()
        ending = {
            "end_time": now(),
            "failures": [{"node": f.node, "reason": f.reason[:1000]} for f in failures],
            **stats_to_plain(stats),
        }
        with (path / _RESERVE).open("r+b") as file:
            file.write(json.dumps(ending).encode())
            file.truncate()
        stacks = [tif for node in stats.nodes for tif in path.glob(f"{node}.*.tif")]
        for written in [*stacks, *path.glob("logs/*.log"), path / "run.json", path / _RESERVE]:
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        os.replace(path / _RESERVE, path / "end.json")
