"""What a results folder or a recording has to tell."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranvier.pipeline import EdgeStats, InputError, Stats
from ranvier.pipeline.recording import Recording
from ranvier.pipeline.stored_stats import stats_from_plain
from ranvier.sinks.actuators.log import as_text
from ranvier.sinks.calcium.results import STORE

from ..export.experiment import Command, Plane, open_experiment, read_logs
from ..session import STATS, SUMMARY_VERSION


@dataclass
class Findings:
    planes: list[Plane]
    commands: dict[str, list[Command]]
    summary: dict[str, Any]
    stats: Stats | None
    """None if the run was killed, or is still going."""
    recording: Recording | None

    def when(self, time: float) -> str:
        """Seconds into the run, on the clock of the traces if there are any."""
        if self.planes:
            return f"{self.planes[0].on_own_clock(time):.2f}"
        return f"{time - self.recording.start_time:.2f}" if self.recording else "–"


def gather(folder: Path, scratch: Path) -> Findings:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    summary = _read(folder / "summary.json")
    kinds = "run.json", STORE, f"*/{STORE}"
    if any(any(folder.glob(kind)) for kind in kinds):
        experiment = open_experiment(folder, None, scratch)
        planes, commands, recording = experiment.planes, experiment.commands, experiment.recording
    else:
        planes, commands, recording = [], read_logs(folder), None
        if not (summary or commands):
            raise InputError(f"{folder} holds neither a run's results nor a recording")
    if recording:
        return Findings(
            planes, commands or _stimuli(recording), summary, recording.stats, recording
        )
    return Findings(planes, commands, summary, _stats(folder, summary), None)


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        is_later = content["format_version"] > SUMMARY_VERSION
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is damaged, or is another program's") from None
    if is_later:
        raise InputError(f"{path} was written by a later Ranvier; upgrade to read it")
    return content


def _stats(folder: Path, summary: dict[str, Any]) -> Stats | None:
    """Without the stored histograms, the summary still has the edges' counts."""
    try:
        if stored := _read(folder / STATS):
            return stats_from_plain(stored)
        edges = {
            name: EdgeStats(edge["sent"], edge["delivered"], Counter(edge["reasons"]))
            for name, edge in summary.get("edges", {}).items()
        }
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"the counts in {folder} are not as the run wrote them") from None
    return Stats(edges, {}) if summary else None


def _stimuli(recording: Recording) -> dict[str, list[Command]]:
    """For a graph with no actuator, whose stimuli went straight to the source."""
    return {
        output: [
            Command(m.time, "sent", "", m.stamp.seq, as_text(m.value), m.time - m.stamp.time)
            for m in recording.messages(output)
        ]
        for output, kind in recording.outputs.items()
        if kind == "Stimulus"
    }
