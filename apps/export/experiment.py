"""What there is to export or report: in a results folder, in a recording, or in both."""

import datetime
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranvier.pipeline import EdgeStats, InputError, Notice, RecordingError, Stats
from ranvier.pipeline.recording import Recording
from ranvier.pipeline.stats.stored import stats_from_plain
from ranvier.sinks.actuators.log import Command, read_log
from ranvier.sinks.calcium.results import RESULTS, STORE

from ..shell.folder import STATS, SUMMARY, SUMMARY_VERSION
from . import recorded
from .salvage import Losses, SalvagedRecording, open_store, read_versioned
from .timeline import Clock, Timeline, date_of_zero, make_planes

_LOGS = "*.commands.csv", "*.stimuli.csv"
_SIGNS_OF_A_RUN = SUMMARY, STATS, ".running", STORE, f"*/{STORE}", *_LOGS, "run.json", "recording"
_CUT_BY_THE_FIRST_RELEASE = 2000


@dataclass
class Experiment(Timeline):
    commands: dict[str, list[Command]]
    started: datetime.datetime | None
    """The date of second 0."""
    recording: SalvagedRecording | None
    summary: dict[str, Any]
    stats: Stats | None
    """None if the run was killed, or is still going."""
    losses: Losses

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


def open_experiment(folder: Path, clock: Clock | None, scratch: Path) -> Experiment | None:
    """None if no run has written there. Stores may be made or mended in `scratch`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    if not any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_RUN):
        return None
    losses = Losses(folder)
    recording = _open_recording(folder, losses)
    summary = read_versioned(
        folder / SUMMARY, SUMMARY_VERSION, "the run's own account is unknown", losses
    )
    if not (folder / SUMMARY).exists() and any((folder / n).exists() for n in (STATS, ".running")):
        losses.of(folder / SUMMARY, "the run's own account is unknown")
    stores = {}
    for number, path in enumerate([*folder.glob(STORE), *sorted(folder.glob(f"*/{STORE}"))]):
        if store := open_store(path, scratch / f"mended{number}", losses):
            stores["" if path.parent == folder else path.parent.name] = store
    if recording and not stores:
        stores = recorded.fill_stores(recording, scratch / "recorded", losses)
    for path in *folder.glob(RESULTS), *folder.glob(f"*/{RESULTS}"):
        if not (path.parent / STORE).exists():
            losses.of(path.parent / STORE, f"the traces of {RESULTS} cannot be read from it")
    is_live = summary.get("live", recording._is_realtime() if recording else None)
    planes = make_planes(stores, clock, is_live, recording.started if recording else None, losses)
    commands = _read_commands(folder, recording, summary, losses)
    times = [entries[0].time for entries in commands.values() if entries]
    start_time = recording.start_time if recording else min(times, default=0.0)
    started = date_of_zero(planes)
    if recording and not any(plane.store.first_frame for plane in planes):
        since = planes[0].arrivals[0] - planes[0].seconds[0] - start_time if planes else 0
        started = recording.started + datetime.timedelta(seconds=float(since))
    stats = _read_stats(folder, recording, summary, losses)
    return Experiment(planes, start_time, commands, started, recording, summary, stats, losses)


def _open_recording(folder: Path, losses: Losses) -> SalvagedRecording | None:
    if (folder / "run.json").is_file():
        return SalvagedRecording(folder, losses)
    if (folder / "recording").is_dir():
        try:
            return SalvagedRecording(folder / "recording", losses)
        except RecordingError as error:
            losses.add(f"The recording is left out: {error}.")
    return None


def _read_stats(
    folder: Path, recording: Recording | None, summary: dict[str, Any], losses: Losses
) -> Stats | None:
    """Without the stored histograms, the summary still has the edges' counts."""
    stored = read_versioned(folder / STATS, SUMMARY_VERSION, "its times are left out", losses)
    try:
        if stored:
            return stats_from_plain(stored)
        if recording and recording.stats:
            return recording.stats
        edges = {
            name: EdgeStats(edge["sent"], edge["delivered"], Counter(edge["reasons"]))
            for name, edge in summary.get("edges", {}).items()
        }
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"the counts in {folder} are not as the run wrote them") from None
    if edges and not (folder / STATS).exists():
        losses.of(folder / STATS, "its times are left out")
    return Stats(edges, {}) if summary else None


def _read_commands(
    folder: Path, recording: Recording | None, summary: dict[str, Any], losses: Losses
) -> dict[str, list[Command]]:
    """By actuator: from its log or from the recording, whichever goes further."""
    commands = recorded.read_commands(recording) if recording else {}
    owners = {
        Path(str(log["value"] if isinstance(log, dict) else log)).name: name
        for name in commands
        if recording and (log := recording.graph["nodes"][name]["parameters"].get("log"))
    }
    for path in sorted(path for pattern in _LOGS for path in folder.glob(pattern)):
        name = owners.get(path.name, path.stem.removesuffix(".commands"))
        entries = read_log(path)
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 1, 0))
            is_cut = file.read() != b"\n"
        if is_cut:
            losses.of(path, "its last commands may be missing or incomplete")
        if len(entries) >= len(commands.get(name, ())) + (is_cut and name in commands):
            commands[name] = entries
    expected = summary.get("commands")
    for name, tally in expected.items() if isinstance(expected, dict) else ():
        if name not in commands and isinstance(tally, dict) and "log" in tally:
            losses.add(f"The log of '{name}' is not in this folder, so its commands are left out.")
    for name, entries in commands.items():
        states = [entry for entry in entries if entry.result not in ("refused", "dry run")]
        is_device = any(entry.result in ("safe", "not safe") for entry in states)
        if is_device and states[-1].result != "safe":
            losses.add(f"Nothing shows that '{name}' went safe at the end. It may have stayed on.")
        elif is_device and states[-1].reason != "end":
            losses.add(f"What is known of '{name}' stops before the end of the run.")
        if any(len(entry.command) == _CUT_BY_THE_FIRST_RELEASE for entry in entries):
            losses.add(
                f"Commands of '{name}' have exactly 2,000 characters, where Ranvier 0.1 cut them."
            )
    return commands
