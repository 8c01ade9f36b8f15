"""What the live view costs the calcium loop, on the reference movie at 30 Hz on Ray.

python benchmarks/calcium/view.py [--rounds 2] [--seconds 15] [none polled chromium]

`polled` has a process that asks for the page's news ten times a second and draws nothing, as a
browser on another machine would. `chromium` has the real page, rendered on this machine's CPUs.
"""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
from movies import REFERENCE

from ranvier.apps.calcium import add_calcium
from ranvier.apps.shell.progress import milliseconds
from ranvier.operators.calcium import Trigger
from ranvier.pipeline import Graph, Histogram, launch
from ranvier.sinks import View
from ranvier.sources import Movie

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from view_kit import chromium

STARTUP = 5.0
POLLER = """
import json, sys, time, urllib.request
version = 0
while True:
    began = time.monotonic()
    body = urllib.request.urlopen(sys.argv[1].replace("?", f"news?after={version}&")).read()
    news = json.loads(body[8 : 8 + int.from_bytes(body[:4], "little")])
    version = news["version"]
    if "0" in news["panels"]:
        print(flush=True)
    time.sleep(max(began + 0.1 - time.monotonic(), 0))
"""
COUNT_PICTURES = """
window.pictures = 0;
const put = OffscreenCanvasRenderingContext2D.prototype.putImageData;
OffscreenCanvasRenderingContext2D.prototype.putImageData = function (...given) {
  window.pictures++;
  put.apply(this, given);
};
"""


@contextlib.contextmanager
def polled(address):
    with tempfile.TemporaryFile() as lines:
        poller = subprocess.Popen([sys.executable, "-c", POLLER, address], stdout=lines)
        yield lines.tell
        poller.kill()
        poller.wait()


@contextlib.contextmanager
def rendered(address):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.add_init_script(COUNT_PICTURES)
        page.goto(address)
        yield lambda: page.evaluate("window.pictures")


VIEWERS = {"none": None, "polled": polled, "chromium": rendered}


def measure(viewer, seconds):
    """The latencies after the start-up batch, drops, pictures a second, busy and stolen cores."""
    with contextlib.ExitStack() as stack:
        graph = Graph()
        movie = graph.add("movie", Movie(REFERENCE.files()[0], fps=REFERENCE.fps, pace=True))
        out = stack.enter_context(tempfile.TemporaryDirectory())
        branch = add_calcium(graph, movie.frames, fps=REFERENCE.fps, out=out)
        trigger = graph.add("trigger", Trigger(cells=(0, 1, 2)), **branch.placement)
        graph.connect(branch.activity, trigger.activity)
        view = viewer and stack.enter_context(View())
        pictures = stack.enter_context(viewer(view.address)) if viewer else lambda: 0
        run = stack.enter_context(launch(graph))
        if view:
            view.show(run)
        time.sleep(STARTUP)
        before, shown = run.stats().nodes["trigger"].latency, pictures()
        percents = psutil.cpu_times_percent(seconds)
        stolen = getattr(percents, "steal", 0)  # by the host of a Linux VM
        cores = np.array([100 - percents.idle - stolen, stolen]) / 100 * psutil.cpu_count()
        latency = run.stats().nodes["trigger"].latency.since(before)
        rate = (pictures() - shown) / seconds
    return latency, run.stats().edges["movie.frames->extract.frames"].dropped, rate, cores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("viewers", nargs="*", default=list(VIEWERS))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    with REFERENCE.files()[0].open("rb") as movie:  # or the first run would wait for the disk
        while movie.read(1 << 24):
            pass
    pooled = defaultdict(Histogram)
    for number in range(options.rounds):
        for name in options.viewers[:: -1 if number % 2 else 1]:
            latency, dropped, rate, cores = measure(VIEWERS[name], options.seconds)
            pooled[name] += latency
            print(
                f"{name}: {latency.count} frames, {dropped} dropped, {milliseconds(latency)} ms, "
                f"{rate:.1f} pictures a second, {cores[0]:.2f} cores busy, {cores[1]:.2f} stolen",
                flush=True,
            )
    first = pooled[options.viewers[0]].percentile(50)
    for name, latency in pooled.items():
        rise = latency.percentile(50) / first - 1
        print(f"{name}, pooled: {milliseconds(latency)} ms; p50 {rise:+.1%}")


if __name__ == "__main__":
    main()
