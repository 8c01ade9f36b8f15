"""What `ranvier replay` does."""

import contextlib
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, InputError, Stamp
from ranvier.pipeline.parameters import Parameter
from ranvier.pipeline.payload import pack
from ranvier.pipeline.recording import Outcome, Recording, events
from ranvier.pipeline.recording.cast import class_to_run, graph_of_script
from ranvier.pipeline.recording.manifest import installed_versions
from ranvier.pipeline.recording.rerun import Listener, replay_quietly
from ranvier.pipeline.replicas import copies_of
from ranvier.pipeline.text import CsvWriter, printable
from ranvier.sinks.actuators.log import as_text

from .graph_files.values import convert, parse_value
from .session import open_view, prepare_folder, write_summary

_PROGRESS_EVERY = 5.0


def replay_and_report(
    folder: Path, settings: list[str], script: Path | None, out: Path | None, view: bool
) -> bool:
    """False if the replay differs from the recording."""
    recording = Recording(folder)
    graph = graph_of_script(script, recording) if script else None
    sys.path.append(os.getcwd())  # where a user's own nodes are likeliest to be
    changes = _read_changes(settings, recording, graph)
    if out and out.is_dir() and any(out.iterdir()):
        raise InputError(f"--out {out} is not empty; choose another folder")
    out = prepare_folder(out, "replay")
    with (
        open_view(view) as page,
        contextlib.closing(_Listener(recording, out / "messages.csv")) as listener,
    ):
        if page:
            declared = {n: _parameters_of(n, recording, graph) for n in recording.graph["nodes"]}
            listener.show = page._play_back(recording, declared, changes)
        outcome = replay_quietly(recording, graph, changes, out, listener)
    recorded = _count_sent(recording)
    summary = {
        "recording": str(folder),
        "changes": settings,
        "identical": outcome.difference is None,
        "compared": outcome.compared,
        "first_difference": outcome.difference and str(outcome.difference),
        "rerun": outcome.rerun,
        "cut_short": outcome.cut_short,
        "played": outcome.played,
        "notices": [{"node": raised.node, "text": raised.text} for raised in outcome.notices],
        "outputs": {
            name: {"recorded": recorded[name], "replayed": outcome.sent[name]}
            for name in recording.outputs
        },
    }
    write_summary(out, summary)
    _tell(recording, outcome, recorded)
    _say(f"Results are in {out}")
    return outcome.difference is None


def _read_changes(
    settings: list[str], recording: Recording, graph: Graph | None
) -> dict[str, dict[str, Any]]:
    changes: dict[str, dict[str, Any]] = {}
    for setting in settings:
        target, equals, text = setting.partition("=")
        node, _, parameter = target.strip().rpartition(".")
        if not (equals and node and parameter):
            raise InputError(f"--set {setting}: write it as NODE.PARAMETER=VALUE")
        declared = _parameters_of(node, recording, graph).get(parameter, Parameter())
        try:
            value = parse_value(text, declared.annotation)
            value = convert(value, declared.annotation, Path.cwd(), Path.cwd())
        except InputError as error:
            raise InputError(f"--set {setting}: {error}") from None
        changes.setdefault(node, {})[parameter] = value
    return changes


def _parameters_of(node: str, recording: Recording, graph: Graph | None) -> dict[str, Parameter]:
    """Empty for a node that cannot be changed, of which `replay` gives the reason."""
    if graph and node in graph._nodes:
        return graph._nodes[node].node._layout.parameters
    nodes = recording.graph["nodes"]
    name = copies_of(node, nodes)[0]
    kind = class_to_run(recording, name) if name in nodes and not graph else None
    return kind._layout.parameters if kind else {}


def _count_sent(recording: Recording) -> Counter[str]:
    return Counter(
        f"{node}.{event.port}"
        for node in recording.graph["nodes"]
        for event in recording._events(node)
        if isinstance(event, events.Sent)
    )


class _Listener:
    """Shows progress, and lists the computed messages that hold no array, such as stimuli."""

    def __init__(self, recording: Recording, path: Path) -> None:
        self.show: Listener | None = None
        self._recording = recording
        self._path = path
        self._files = contextlib.ExitStack()
        self._table: Any = None
        self._shown = time.monotonic()

    def __call__(self, output: str, stamp: Stamp, value: Any) -> None:
        if self.show:
            self.show(output, stamp, value)
        seconds = stamp.time - self._recording.start_time
        if time.monotonic() - self._shown > _PROGRESS_EVERY:
            self._shown = time.monotonic()
            print(f"{seconds:.0f} s of the run replayed", file=sys.stderr, flush=True)
        node = self._recording.graph["nodes"][output.rpartition(".")[0]]
        if node["is_external"] or any(array.ndim for array in pack(value).arrays):
            return
        if self._table is None:
            file = self._path.open("x", newline="", encoding="utf-8", errors="backslashreplace")
            self._table = CsvWriter(self._files.enter_context(file))
            self._table.writerow(["output", "origin", "seq", "seconds", "value"])
        self._table.writerow([output, stamp.origin, stamp.seq, f"{seconds:.6f}", as_text(value)])

    def close(self) -> None:
        self._files.close()


def _say(text: str, is_trouble: bool = False) -> None:
    print(printable(text), file=sys.stderr if is_trouble else sys.stdout)


def _tell(recording: Recording, outcome: Outcome, recorded: Counter[str]) -> None:
    for raised in outcome.notices:
        _say(f"notice: {raised}", is_trouble=True)
    if recording.stats is None:
        _say("The run was killed or is still going, so it was replayed as far as it is recorded.")
    for node, reason in recording.failures:
        _say(f"The live run stopped because '{node}' failed: {reason}")
    if outcome.difference:
        _say(f"The replay first differs in {outcome.difference}", is_trouble=True)
        for name, version in installed_versions().items():
            if (before := recording.graph["versions"].get(name, version)) != version:
                _say(f"{name} was {before} then, and is {version} now", is_trouble=True)
    elif outcome.compared:
        _say(f"Identical: all {outcome.compared} compared messages match, bit for bit.")
    elif not outcome.rerun:
        _say("There was nothing to compare: no node that was run sent a message.")
    if outcome.played:
        _say(f"Not run, and so not checked: {', '.join(outcome.played)}")
    if outcome.cut_short:
        _say(f"Stopped early, for want of a message: {', '.join(outcome.cut_short)}")
    for name in recording.outputs:
        if name.rpartition(".")[0] in outcome.rerun:
            _say(f"{name}: {outcome.sent[name]} messages, against {recorded[name]} in the live run")
