"""The reference movie at 30 Hz on Ray: drops, and the time from frame to trigger."""

import tempfile

import psutil
from movies import REFERENCE

from ranvier.apps.calcium import add_calcium
from ranvier.apps.shell.progress import milliseconds
from ranvier.operators.calcium import Trigger
from ranvier.pipeline import Graph, launch
from ranvier.sources import Movie

with tempfile.TemporaryDirectory() as out:
    graph = Graph()
    movie = graph.add("movie", Movie(REFERENCE.files()[0], fps=REFERENCE.fps, pace=True))
    branch = add_calcium(graph, movie.frames, fps=REFERENCE.fps, out=out)
    trigger = graph.add("trigger", Trigger(cells=(0, 1, 2)), **branch.placement)
    graph.connect(branch.activity, trigger.activity)
    with launch(graph) as run:
        psutil.cpu_times_percent()
        run.wait()
        stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
stats = run.stats()
frames = stats.edges["movie.frames->extract.frames"]
print("| Frames | Dropped | p50, ms | p99 | Longest | CPU time taken by the VM's host |")
print("|---" * 6 + "|")
latency = milliseconds(stats.nodes["trigger"].latency)
times = " | ".join(f"{latency[key]:.1f}" for key in ("p50", "p99", "max"))
print(f"| {frames.sent:,} | {frames.dropped} | {times} | {stolen:.0f}% |")
