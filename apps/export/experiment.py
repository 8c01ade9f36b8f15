"""What there is to export or report: in a results folder, in a recording, or in both."""

import contextlib
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from ranvier.pipeline import EdgeStats, InputError, Notice, RecordingError, Stats
from ranvier.pipeline.codec.type_names import is_ours, name_of
from ranvier.pipeline.recording import Recording
from ranvier.pipeline.stats.stored import stats_from_plain

from ..shell.folder import STATS, SUMMARY, SUMMARY_VERSION
from .commands import LOGS, read_commands
from .losses import Losses, read_versioned
from .timeline import UNDATED, Clock, Timeline

_SIGNS_OF_A_RUN = SUMMARY, STATS, ".running", *LOGS, "run.json", "recording"
P = TypeVar("P", bound="Part")


class Experiment:
    """What a finished or killed run has left, as an `Export` or a `ReportSection` is given it.

    Import the payloads' modules before making one. It reads the actuators' commands at once, and
    a type that is unknown by then stays a stand-in, without its methods.
    """

    def __init__(self, folder: Path, clock: Clock | None, scratch: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder}: there is no such folder")
        self.folder = folder
        """The one that the command was given: a results folder, or a recording."""
        self.chosen_clock, self.scratch = clock, scratch
        self.is_a_run = self.holds(_SIGNS_OF_A_RUN)
        self.losses = Losses(folder)
        """`losses.add(sentence)` tells the user of something that is missing or in doubt."""
        self.recording = self._open_recording()
        """The run's `Recording`, or None."""
        unknown = "the run's own account is unknown"
        self.summary = read_versioned(folder / SUMMARY, SUMMARY_VERSION, unknown, self.losses)
        """The content of `summary.json`. Empty if there is none."""
        if not self.holds([SUMMARY]) and self.holds([STATS, ".running"]):
            self.losses.of(folder / SUMMARY, unknown)
        self.commands = read_commands(folder, self.recording, self.summary, self.losses)
        self.stats = self._read_stats()
        if self.recording:
            self.timeline = Timeline(self.recording.start_time, self.recording.started)
        else:
            times = [entries[0].time for entries in self.commands.values() if entries]
            self.timeline = Timeline(min(times, default=0.0), None)

    def values(self, output: str) -> Iterator[tuple[float, Any]]:
        """Each value that a recorded output sent, after the second at which its data were taken.

        Data of unknown age have the second at which they were sent. Values that the recording
        lacks are left out, and counted in `losses`.
        """
        if not self.recording:
            raise InputError(f"{self.folder} has no recording, so it has no messages of {output}")
        lacking = 0
        for time, stamp, value, is_kept in self.recording.messages(output):
            lacking += not is_kept
            if is_kept:
                age = time - stamp.time
                yield self.timeline.after_cause(time, age, stamp.seq) - age * (age < UNDATED), value
        if lacking:
            self.losses.add(f"The recording lacks {lacking} messages of {output}.")

    def outputs(self, payload: type) -> list[str]:
        """The recorded outputs of this type, as "node.port"."""
        return self.recording.describe().outputs(payload) if self.recording else []

    def holds(self, patterns: Iterable[str]) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in patterns)

    def parts(self, kinds: Iterable[type[P]]) -> list[P]:
        """One of each kind whose payload this run has."""
        made = []
        for kind in kinds:
            with self.guarding(kind):
                if isinstance(kind.files, str):  # whose "*" alone would match in every folder
                    raise TypeError(f"files takes a tuple, as in ({kind.files!r},)")
                if self.outputs(kind.payload) or self.holds(kind.files):
                    made.append(kind(self))
        return made

    @contextlib.contextmanager
    def guarding(self, kind: type) -> Iterator[None]:
        """A fault in another package is a loss, so that it keeps nobody from their results."""
        try:
            yield
        except Exception as error:
            if is_ours(kind.__module__):
                raise
            place = ""
            for frame, line in traceback.walk_tb(error.__traceback__):
                if frame.f_globals.get("__name__") == kind.__module__:
                    place = f" at line {line}"
            self.losses.add(f"{name_of(kind)} failed{place}, so its part is not whole: {error!r}.")

    @property
    def notices(self) -> list[Notice]:
        """The run's own."""
        listed = [Notice(each["text"], each["node"]) for each in self.summary.get("notices", ())]
        final = self.stats.notices if self.stats else []
        journalled = self.recording.notices() if self.recording else []
        return [*dict.fromkeys([*listed, *final, *journalled])]

    @property
    def ended(self) -> str:
        """As in a summary, or "unknown" for a run that was killed or is still going."""
        if "ended" in self.summary:
            return str(self.summary["ended"])
        states = [node.state for node in self.stats.nodes.values()] if self.stats else []
        if "failed" in states or (self.recording and self.recording.failures):
            return "failed"
        if "completed" in self.summary:
            return "finished" if self.summary["completed"] else "interrupted"
        return "ended" if self.stats else "unknown"

    def _open_recording(self) -> Recording | None:
        if (self.folder / "run.json").is_file():
            return Recording(self.folder, on_damage=self.losses.of)
        if (self.folder / "recording").is_dir():
            try:
                return Recording(self.folder / "recording", on_damage=self.losses.of)
            except RecordingError as error:
                self.losses.add(f"The recording is left out: {error}.")
        return None

    def _read_stats(self) -> Stats | None:
        """None if the run was killed. Without the histograms, the summary has the edges' counts."""
        path, untimed = self.folder / STATS, "its times are left out"
        try:
            if stored := read_versioned(path, SUMMARY_VERSION, untimed, self.losses):
                return stats_from_plain(stored)
            if self.recording and self.recording.stats:
                return self.recording.stats
            edges = {
                name: EdgeStats(edge["sent"], edge["delivered"], Counter(edge["reasons"]))
                for name, edge in self.summary.get("edges", {}).items()
            }
        except (LookupError, TypeError, AttributeError):
            raise InputError(f"the counts in {self.folder} are not as the run wrote them") from None
        if edges and not path.exists():
            self.losses.of(path, untimed)
        return Stats(edges, {}) if self.summary else None


class Part:
    """What one payload type adds to an export or to a report."""

    payload: ClassVar[type]
    """The class is used for a run whose recording has an output of this type."""
    files: ClassVar[tuple[str, ...]] = ()
    """It is also used for a results folder in which one of these glob patterns matches."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        """The `Experiment` to read from."""
        self.outputs = experiment.outputs(self.payload)
        """The recorded outputs of the type `payload`, as "node.port"."""
