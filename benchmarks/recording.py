"""What docs/recording.md promises, measured: `kills` and `overhead`."""

import argparse
import contextlib
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tifffile

from ranvier.pipeline import Frame, Graph, Input, Node, Output, every, launch, on
from ranvier.pipeline.recording import Recording, replay


def picture(index):
    return np.arange(512 * 512, dtype=np.uint16).reshape(512, 512) + np.uint16(index % 65536)


class Camera(Node):
    """Runs freely, so that a kill most likely finds it writing."""

    frames = Output[Frame]()

    @every(0)
    def emit(self):
        self.frames.send(Frame(picture(self.stamp.seq), self.stamp.seq))


class Witness(Node):
    """Keeps its own list of the frames that the graph has seen."""

    path: Path
    frames = Input[Frame]()

    def setup(self):
        self.file = self.path.open("w", buffering=1)

    @on(frames)
    def note(self, frame):
        print(frame.index, file=self.file)

    def teardown(self):
        self.file.close()


def _victim(folder, engine):
    graph = Graph()
    graph.chain(Camera(), Witness(Path(folder, "seen")))
    launch(graph, engine=engine, record=Path(folder, "run")).wait()


def kills(options):
    """kill -9 of the launcher, the actors and Ray, all at once and at a random moment."""
    pick, frames, lost = random.Random(options.seed), 0, 0
    for _ in range(options.rounds or 20):
        with tempfile.TemporaryDirectory() as folder:
            seen = Path(folder, "seen")
            process = psutil.Popen([sys.executable, __file__, "victim", folder, options.engine])
            while not (seen.exists() and seen.stat().st_size):
                assert process.poll() is None, "the run did not start"
                time.sleep(0.01)
            family = process.children(recursive=True)
            actors_first = sorted(family, key=lambda member: "ray::" not in member.name())
            time.sleep(pick.uniform(0, 0.4))
            for member in [*actors_first, process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
            psutil.wait_procs(actors_first[:2], 5)
            with tifffile.TiffFile(Path(folder, "run/camera.frames.tif")) as tiff:
                whole = [np.array_equal(p.asarray(), picture(n)) for n, p in enumerate(tiff.pages)]
            recording = Recording(Path(folder, "run"))
            logged = sum(1 for _ in recording.messages("camera.frames"))
            assert recording.stats is None, "the run ended in good order"
            assert replay(recording.folder).sent["camera.frames"] == logged
            written = max(logged, len(seen.read_text().split()))
            frames, lost = frames + written, lost + max(written - min(sum(whole), logged), 0)
            lost += whole.count(False)
    print(f"{options.rounds or 20} kills: {frames} frames written or seen, {lost} lost or torn")


class Stopwatch(Node):
    """Stands where an actuator would, in a process of its own."""

    commands = Input[object]()
    delays = Output[list]()

    def is_external(self):
        return True

    def setup(self):
        self.ages = []

    @on(commands)
    def note(self, _):
        self.ages.append(self.stamp.age)

    def flush(self):
        self.delays.send(self.ages)


def overhead(options):
    """Frame to command in the calcium loop at 30 Hz, with and without a recording, in turns."""
    from ranvier.apps.calcium import add_calcium
    from ranvier.pipeline import Map
    from ranvier.sources import Movie

    delays = {False: [], True: []}
    for is_recorded in [False, True, True, False] * (options.rounds or 1):
        with tempfile.TemporaryDirectory() as folder:
            graph = Graph()
            movie = graph.add("movie", Movie(options.movie, fps=30, pace=True))
            branch = add_calcium(graph, movie.frames, fps=30)
            trigger = graph.add("trigger", Map(lambda each: each.index), **branch.placement)
            graph.connect(branch.activity, trigger.inp)
            graph.connect(trigger.out, (last := graph.add("actuator", Stopwatch())).commands)
            graph.tap(last.delays)
            with launch(graph, record=folder if is_recorded else None) as run:
                time.sleep(options.seconds)
            ages = run.tap(last.delays).get()[100:]
            delays[is_recorded] += ages
            print(
                f"recorded={is_recorded}:", np.round(1e3 * np.percentile(ages, [50, 99]), 2), "ms"
            )
    without, with_it = (1e3 * np.percentile(ages, [50, 99]) for ages in delays.values())
    print(
        "p50, p99 in ms:",
        without.round(2),
        "then",
        with_it.round(2),
        "=",
        (with_it / without).round(2),
    )


if __name__ == "__main__" and sys.argv[1:2] == ["victim"]:
    _victim(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["kills", "overhead"])
    parser.add_argument("movie", nargs="?", help="a calcium movie, for overhead")
    parser.add_argument("--engine", choices=["ray", "inline"], default="ray", help="for kills")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.figure == "overhead" and not arguments.movie:
        parser.error("overhead needs a movie")
    {"kills": kills, "overhead": overhead}[arguments.figure](arguments)
