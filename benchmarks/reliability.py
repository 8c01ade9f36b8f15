"""What docs/reliability.md promises, measured. Each figure has a subcommand."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

ROOT = Path(__file__).absolute().parent.parent
sys.path.append(str(ROOT / "tests"))

from chaos_kit import is_gone, run_chaos  # noqa: E402

from ranvier.pipeline import Frame, Graph, Input, Items, Node, Output, every, launch, on  # noqa: E402


def kills(options):
    """Kill random nodes of a four-process graph under load."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_chaos(Path(folder), options.count or 100, random.Random(options.seed))
    for name, edge in outcome.stats.edges.items():
        print(name, edge)
    p50, longest = np.percentile(outcome.recoveries, [50, 100])
    print(f"{len(outcome.recoveries)} kills; recovery p50 {p50:.2f} s, at most {longest:.2f} s")
    print("broken promises:", outcome.faults or "none")


def learner(options):
    """Kill the calcium learner halfway through a paced movie from the independent simulator."""
    from ranvier.apps.calcium import add_calcium
    from ranvier.sinks import read_results
    from ranvier.sources import Movie

    data = Path(os.environ.get("RANVIER_DATA", ROOT.parent / "shared"), "calcium")
    sys.path.append(str(data))
    from score import score

    frames = options.count or 1500
    with tempfile.TemporaryDirectory() as folder:
        recipe = f"--size 256 --cells 100 --frames {frames} --seed {options.seed}".split()
        subprocess.run([sys.executable, data / "simulate.py", folder, *recipe], check=True)
        for name in ("clean", "killed"):
            graph, out = Graph(), Path(folder, name)
            out.mkdir()
            movie = graph.add("movie", Movie(Path(folder, "movie.tif"), fps=30, pace=True))
            cells = add_calcium(graph, movie.frames, fps=30, out=out).cells
            spy = graph.add("spy", Pid(), process="<learner>")
            graph.tap(spy.out)
            with launch(graph) as run:
                time.sleep(frames / 60)
                known = run.tap(cells).get()
                if name == "killed":
                    psutil.Process(run.tap(spy.out).get()).kill()
                run.wait()
            stats, results = run.stats(), read_results(out)
            kept = dict(zip(results["ids"], results["centres"], strict=True))
            pairs = zip(known.ids, known.centres, strict=True)
            moved = [np.hypot(*(kept[key] - centre)) for key, centre in pairs if key in kept]
            print(name, json.dumps(score(np.load(Path(folder, "truth.npz")), results)))
            print(
                f"  {frames - len(results['flagged'])} frames dropped;",
                stats.nodes["learner"].faults,
            )
            print(
                f"  of {len(known.ids)} ids at halfway, {sum(np.less(moved, 5))} are still in place"
            )


class Pid(Node):
    out = Output[int]()

    @every(0)
    def emit(self):
        yield os.getpid()


class Scope(Node):
    total: int
    period: float = 0.0
    frames = Output[Frame]()
    usage = Output[tuple]()

    @every(lambda self: self.period, into=frames)
    def emit(self):
        pixels = np.zeros((64, 64), np.uint16)
        for index in range(self.total):
            if index in (self.total // 10, self.total - 1):
                self.usage.send(usage())
            yield Frame(pixels, index)


class Stage(Node):
    total: int
    inp = Input[Frame]()
    frames = Output[Frame]()
    usage = Output[tuple]()

    @on(inp)
    def pass_on(self, frame):
        self.frames.send(frame)
        if frame.index in (self.total // 10, self.total - 1):
            self.usage.send(usage())


def usage():
    process = psutil.Process()
    return round(process.memory_full_info().uss / 1e6, 1), process.num_fds()


def chain(length, total, period=0.0):
    graph = Graph()
    nodes = [graph.add("node0", Scope(total, period))]
    for number in range(1, length):
        nodes.append(graph.add(f"node{number}", Stage(total)))
        graph.connect(nodes[-2].frames, nodes[-1].inp)
    for node in nodes:
        graph.tap(node.usage)
    return graph, nodes


def million(options):
    """64 x 64 frames through four processes: private MB and descriptors after 10% and 100%."""
    total = options.count or 1_000_000
    graph, nodes = chain(4, total)
    with launch(graph) as run:
        began = time.perf_counter()
        for point in ("10%", "100%"):
            print(point, *(run.tap(node.usage).get() for node in nodes), "launcher", usage())
        run.wait()
    print(f"{total} frames in {time.perf_counter() - began:.0f} s")
    print({name: (edge.delivered, edge.dropped) for name, edge in run.stats().edges.items()})


def scale(options):
    """Start-up, memory and hop latency of a chain with a process for each node."""
    warm = Graph()
    warm.add("items", Items([]))
    launch(warm).stop()
    for length in (5, options.count or 50):
        graph, nodes = chain(length, total=200, period=0.04)
        began = time.perf_counter()
        with launch(graph) as run:
            seconds = time.perf_counter() - began
            run.wait()
        memory = sum(list(run.tap(node.usage))[-1][0] for node in nodes)
        hop = run.stats().nodes[f"node{length - 1}"].latency.percentile(50) / (length - 1)
        print(f"{length} nodes: start {seconds:.1f} s, {memory:.0f} MB, {1e6 * hop:.0f} µs a hop")


class Shutter(Node):
    path: Path
    inp = Input[Frame]()

    @on(inp)
    def show(self, frame):
        if not frame.index:
            self.path.with_name("running").touch()

    def teardown(self):
        self.path.write_text(str(time.perf_counter()))


def _victim(folder):
    graph = Graph()
    scope = graph.add("scope", Scope(10**9, 0.01))
    graph.connect(scope.frames, graph.add("shutter", Shutter(Path(folder, "safe"))).inp)
    launch(graph).wait()


def orphans(options):
    """Kill the launching process: seconds until the actuator is safe, and until all is gone."""
    for _ in range(options.count or 3):
        with tempfile.TemporaryDirectory() as folder:
            process = psutil.Popen([sys.executable, __file__, "victim", folder])
            while not Path(folder, "running").exists():
                assert process.poll() is None, "the run did not start"
                time.sleep(0.1)
            family, killed = process.children(recursive=True), time.perf_counter()
            process.kill()
            process.wait()
            while not all(is_gone(member.pid) for member in family):
                time.sleep(0.02)
            gone, safe = time.perf_counter(), float(Path(folder, "safe").read_text())
            print(
                f"safe after {safe - killed:.3f} s; {len(family)} gone after {gone - killed:.1f} s"
            )


if __name__ == "__main__" and sys.argv[1:2] == ["victim"]:
    _victim(sys.argv[2])
elif __name__ == "__main__":
    figures = {figure.__name__: figure for figure in (kills, learner, million, scale, orphans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=figures)
    parser.add_argument("--count", type=int, help="kills, frames or nodes")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    figures[arguments.figure](arguments)
