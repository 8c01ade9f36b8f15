"""What `ranvier replay` does."""

import contextlib
import os
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, InputError, Stamp
from ranvier.pipeline.base.text import CsvWriter
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.model.parameter_text import parse_value
from ranvier.pipeline.model.parameters import Parameter
from ranvier.pipeline.model.replicas import copies_of
from ranvier.pipeline.recording import Outcome, Recording, events, replay
from ranvier.pipeline.recording.manifest import installed_versions
from ranvier.pipeline.recording.replaying.rebuilding import class_to_run, graph_of_script
from ranvier.pipeline.recording.replaying.rerun import Listener
from ranvier.sinks.actuators.log import as_text

from .shell.session import Session

_PROGRESS_EVERY = 5.0


def replay_and_report(
    folder: Path, settings: list[str], script: Path | None, out: Path | None, view: bool
) -> bool:
    """False if the replay differs from the recording."""
    recording = Recording(folder)
    graph = graph_of_script(script, recording) if script else None
    sys.path.append(os.getcwd())  # where a user's own nodes are likeliest to be
    changes = _read_changes(settings, recording, graph)
    outcome = None
    with Session("replay", out, "*", view=view) as session:
        session.summary |= {"recording": str(folder), "changes": settings}
        with contextlib.closing(_Listener(recording, session.folder / "messages.csv")) as listener:
            if session.view:
                names = recording.graph["nodes"]
                declared = {name: _parameters_of(name, recording, graph) for name in names}
                listener.show = session.view._play_back(recording, declared, changes)
            outcome = replay(
                folder, graph=graph, changes=changes, out=session.folder, on_message=listener
            )
        recorded = _count_sent(recording)
        session.summary |= {
            "identical": outcome.difference is None,
            "compared": outcome.compared,
            "first_difference": outcome.difference and str(outcome.difference),
            "rerun": outcome.rerun,
            "cut_short": outcome.cut_short,
            "played": outcome.played,
            "outputs": {
                name: {"recorded": recorded[name], "replayed": outcome.sent[name]}
                for name in recording.outputs
            },
        }
        _tell(recording, outcome, recorded)
    if outcome is None:  # it has checked only a part, so it must not pass for a success
        raise KeyboardInterrupt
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
            value = parse_value(text, declared.annotation, Path.cwd(), Path.cwd())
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
        is_private = output.rpartition(".")[2].startswith(("_", "#"))
        if node["is_external"] or is_private or any(array.ndim for array in pack(value).arrays):
            return
        if self._table is None:
            file = self._path.open("x", newline="", encoding="utf-8", errors="backslashreplace")
            self._table = CsvWriter(self._files.enter_context(file))
            self._table.writerow(["output", "origin", "seq", "seconds", "value"])
        self._table.writerow([output, stamp.origin, stamp.seq, f"{seconds:.6f}", as_text(value)])

    def close(self) -> None:
        self._files.close()


def _tell(recording: Recording, outcome: Outcome, recorded: Counter[str]) -> None:
    if recording.stats is None:
        print("The run was killed or is still going, so it was replayed as far as it is recorded.")
    for node, reason in recording.failures:
        print(f"The live run stopped because '{node}' failed: {reason}")
    if outcome.difference:
        print(f"The replay first differs in {outcome.difference}", file=sys.stderr)
        for name, version in installed_versions().items():
            if (before := recording.graph["versions"].get(name, version)) != version:
                print(f"{name} was {before} then, and is {version} now", file=sys.stderr)
    elif outcome.compared:
        print(f"Identical: all {outcome.compared} compared messages match, bit for bit.")
    elif not outcome.rerun:
        print("There was nothing to compare: no node that was run sent a message.")
    if outcome.played:
        print(f"Not run, and so not checked: {', '.join(outcome.played)}")
    if outcome.cut_short:
        print(f"Stopped early, for want of a message: {', '.join(outcome.cut_short)}")
    for name in recording.outputs:
        if name.rpartition(".")[0] in outcome.rerun:
            print(
                f"{name}: {outcome.sent[name]} messages, against {recorded[name]} in the live run"
            )
