"""What `ranvier replay` does."""

import contextlib
import os
import sys
import time
from pathlib import Path
from typing import Any

from ranvier.pipeline import Graph, InputError, Stamp
from ranvier.pipeline.base.text import CsvWriter
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.model.node import layout_of
from ranvier.pipeline.model.parameter_text import parse_value, split_setting
from ranvier.pipeline.model.parameters import Parameter
from ranvier.pipeline.model.private_edges import is_private
from ranvier.pipeline.model.replicas import copies_of
from ranvier.pipeline.recording import Outcome, Recording, replay
from ranvier.pipeline.recording.manifest import installed_versions
from ranvier.pipeline.recording.replaying.rebuilding import class_to_run, graph_of_script
from ranvier.sinks.actuators.log import as_text
from ranvier.sinks.view.playback import Playback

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
                listener.show = Playback(session.view, recording, changes)
            outcome = replay(
                folder, graph=graph, changes=changes, out=session.folder, on_message=listener
            )
        recorded = {
            name: sum(1 for _ in recording.messages(name, pixels=False))
            for name in recording.outputs
        }
        session.summary |= {
            "identical": outcome.difference is None,
            "compared": outcome.compared,
            "first_difference": outcome.difference and str(outcome.difference),
            "rerun": outcome.rerun,
            "cut_short": outcome.cut_short,
            "played": outcome.played,
            "outputs": {
                name: {"recorded": count, "replayed": outcome.sent[name]}
                for name, count in recorded.items()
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
        try:
            node, parameter, text = split_setting(setting)
            declared = _parameters_of(node, recording, graph).get(parameter, Parameter())
            value = parse_value(text, declared.annotation, Path.cwd(), Path.cwd())
        except InputError as error:
            raise InputError(f"--set {setting}: {error}") from None
        changes.setdefault(node, {})[parameter] = value
    return changes


def _parameters_of(node: str, recording: Recording, graph: Graph | None) -> dict[str, Parameter]:
    """Empty for a node that cannot be changed, of which `replay` gives the reason."""
    if graph and node in graph.placed:
        return layout_of(graph.placed[node].node).parameters
    nodes = recording.describe().nodes
    name = copies_of(node, nodes)[0]
    kind = class_to_run(recording, name) if name in nodes and not graph else None
    return layout_of(kind).parameters if kind else {}


class _Listener:
    """Shows progress, and lists the computed messages that hold no array, such as stimuli."""

    def __init__(self, recording: Recording, path: Path) -> None:
        self.show: Playback | None = None
        self._nodes, self._start = recording.describe().nodes, recording.start_time
        self._path = path
        self._files = contextlib.ExitStack()
        self._table: Any = None
        self._shown = time.monotonic()

    def __call__(self, output: str, stamp: Stamp, value: Any) -> None:
        if self.show:
            self.show(output, stamp, value)
        seconds = stamp.time - self._start
        if time.monotonic() - self._shown > _PROGRESS_EVERY:
            self._shown = time.monotonic()
            print(f"{seconds:.0f} s of the run replayed", file=sys.stderr, flush=True)
        node, _, port = output.rpartition(".")
        is_left_out = self._nodes[node].is_external or port.startswith(("_", "#"))
        if is_left_out or any(array.ndim for array in pack(value).arrays):
            return
        if self._table is None:
            file = self._path.open("x", newline="", encoding="utf-8", errors="backslashreplace")
            self._table = CsvWriter(self._files.enter_context(file))
            self._table.writerow(["output", "origin", "seq", "seconds", "value"])
        self._table.writerow([output, stamp.origin, stamp.seq, f"{seconds:.6f}", as_text(value)])

    def close(self) -> None:
        self._files.close()


def _tell(recording: Recording, outcome: Outcome, recorded: dict[str, int]) -> None:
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
    for name, count in recorded.items():
        node, _, port = name.rpartition(".")
        if node in outcome.rerun and not is_private(port):
            print(f"{name}: {outcome.sent[name]} messages, against {count} in the live run")
