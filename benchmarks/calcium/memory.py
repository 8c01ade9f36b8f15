"""Memory of all processes, Ray's included, while the reference movie plays ten times over.

It sums proportional set sizes, so that shared pages count once. Linux only.
"""

import contextlib
import tempfile
from collections.abc import Iterator

import psutil
from movies import REFERENCE

from ranvier.apps.calcium import add_calcium
from ranvier.pipeline import Frame, Graph, Node, Output, every, launch
from ranvier.sources import read_frames

REPEATS, LENGTH = 10, 1500


class Repeated(Node):
    path: str
    frames = Output[Frame]()

    @every(0)
    def play(self) -> Iterator[Frame]:
        for repeat in range(REPEATS):
            for frame in read_frames(self.path):
                yield Frame(frame.pixels, repeat * LENGTH + frame.index)


def megabytes() -> float:
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


with tempfile.TemporaryDirectory() as out:
    graph = Graph()
    movie = graph.add("movie", Repeated(str(REFERENCE.files()[0])))
    branch = add_calcium(graph, movie.frames, fps=REFERENCE.fps, repeatable=True, out=out)
    graph.tap(branch.cells, size=1)
    peaks = [0.0] * REPEATS
    with launch(graph) as run:
        while True:
            played = run.stats().edges["movie.frames->extract.frames"].delivered
            repeat = min(played // LENGTH, REPEATS - 1)
            peaks[repeat] = max(peaks[repeat], megabytes())
            with contextlib.suppress(TimeoutError):
                run.wait(0.5)
                break
print(
    f"All processes peaked at {peaks[0]:,.0f} MB in the first pass, at {peaks[-1]:,.0f} MB "
    f"in the last,\nand never passed {max(peaks):,.0f} MB. It ended with "
    f"{len(run.tap(branch.cells).get().ids)} cells."
)
