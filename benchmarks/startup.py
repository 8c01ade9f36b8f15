"""How soon `ranvier --help` answers, and a second `ranvier calcium` has its first frame on disk.

Each time runs from starting the process. Ray's own start is a script that only imports Ray and
starts it, with the settings of the embedded one.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tifffile

import ranvier.pipeline
from ranvier.sources import VirtualTissue

RANVIER = [sys.executable, "-m", "ranvier.apps"]
RAY_ALONE = """
import sys, types
# The one module is loaded by itself, so that nothing else of Ranvier counts towards Ray's time.
sys.modules["ranvier.pipeline"] = package = types.ModuleType("ranvier.pipeline")
package.__path__ = sys.argv[1:]
from ranvier.pipeline.engines.ray.embedded import ensure_ray
ensure_ray()
print("started", flush=True)
"""


def time_help():
    began = time.perf_counter()
    subprocess.run([*RANVIER, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def time_ray():
    began = time.perf_counter()
    command = [sys.executable, "-c", RAY_ALONE, *ranvier.pipeline.__path__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        if process.stdout.readline() != "started\n":
            sys.exit("Ray did not start")
        return time.perf_counter() - began


def time_first_frame(movie, engine):
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        rows = Path(out, "store", "activity.bin")
        command = [*RANVIER, "calcium", movie, "--fps", "30", "--engine", engine, "--out", out]
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            while process.poll() is None and not (rows.exists() and rows.stat().st_size):
                time.sleep(0.01)
            seconds = time.perf_counter() - began
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = range(parser.parse_args().rounds)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its bytecode
    time_help()
    helps = [time_help() for _ in range(9)]
    with tempfile.TemporaryDirectory() as folder:
        tissue, movie = VirtualTissue(512, 400), Path(folder, "movie.tif")
        tifffile.imwrite(movie, [tissue.next_frame() for _ in range(130)])
        time_first_frame(movie, "inline")  # the first run, which may compile the kernels
        inline = [time_first_frame(movie, "inline") for _ in rounds]
        pairs = [(time_ray(), time_first_frame(movie, "ray")) for _ in rounds]
    print("| | Median, s | Longest, s |\n|---|---|---|")
    for name, seconds in {
        "`ranvier --help`": helps,
        "Ray's own start": [ray for ray, _ in pairs],
        "`ranvier calcium`, to its first frame": [ours for _, ours in pairs],
        "The same, less Ray's own start": [ours - ray for ray, ours in pairs],
        "With `--engine inline`": inline,
    }.items():
        print(f"| {name} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |")


if __name__ == "__main__":
    main()
