"""The top of a report: how the run ended, its main figures, its notices and what is missing."""

from ..export.experiment import Experiment
from .document import Document

_ENDINGS = {
    "finished": "The run finished.",
    "ended": "The run came to its end, or was stopped, and no node failed.",
    "interrupted": "The run was interrupted by the user.",
    "terminated": "The run was terminated by a signal.",
    "hung up": "The run ended because its terminal was closed.",
    "failed": "The run failed.",
    "unknown": "Nothing says how this run ended: it was killed, or is still going, or was launched "
    "from Python with no recording.",
}
_CLOCKS = {
    "instrument": "on the instrument's clock",
    "arrival": "by when each frame came",
    "frames": "by frame number over the rate",
}


def add_overview(document: Document, experiment: Experiment, headlines: dict[str, object]) -> None:
    streams, stats, recording = experiment.timeline.streams, experiment.stats, experiment.recording
    if started := experiment.timeline.started or (streams and streams[0].set_up):
        clock = (
            f" Seconds count from the first frame, {_CLOCKS[streams[0].clock]}." if streams else ""
        )
        document.say(f"It began on {started:%Y-%m-%d at %H:%M:%S %z}.{clock}")
    ended, error = experiment.ended, str(experiment.summary.get("error") or "")
    ending = _ENDINGS.get(ended, f"The run ended: {ended}.")
    is_bad = ended not in ("finished", "ended", "interrupted")
    document.say(f"{ending[:-1]}: {error}" if error else ending, is_bad)
    reasons = dict(recording.failures) if recording else {}
    failed = [name for name, n in stats.nodes.items() if n.state == "failed"] if stats else []
    for name in dict.fromkeys([*reasons, *failed]):
        if not (name in error and reasons.get(name, "") in error):
            document.say(f"'{name}' failed. {reasons.get(name, '')}", is_bad=True)
    if losses := [*experiment.losses]:
        document.say("\n".join(losses), is_bad=True)
    document.notices([str(raised) for raised in experiment.notices])
    document.headlines(headlines | _figures(experiment))


def _figures(experiment: Experiment) -> dict[str, object]:
    streams, stats = experiment.timeline.streams, experiment.stats
    figures: dict[str, object] = {}
    if streams:
        figures["frames"] = sum(len(stream.seconds) for stream in streams)
        figures["seconds"] = f"{max(stream.seconds[-1] for stream in streams):.1f}"
    if experiment.commands:
        results = [c.result for commands in experiment.commands.values() for c in commands]
        figures["commands sent"] = results.count("sent")
        titles = {"failed": "may have fired", "dry run": "dry run", "refused": "refused"}
        figures |= {title: n for kind, title in titles.items() if (n := results.count(kind))}
    if stats and stats.edges:
        figures["messages dropped"] = sum(edge.dropped for edge in stats.edges.values())
    if stats and stats.nodes:
        figures["restarts"] = sum(len(node.faults) for node in stats.nodes.values())
    return figures
