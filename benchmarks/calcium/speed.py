"""CPU time per frame on the reference movie, beside CaImAn's OnACID without its classifier.

    python benchmarks/calcium/speed.py PYTHON_OF_A_CAIMAN_ENVIRONMENT

Both run on one thread, and neither pays for reading the file. Ranvier's start-up batch is counted
in; OnACID's is not.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from movies import DATA, REFERENCE, score

from ranvier.operators.calcium import ActivityExtractor, ExtractActivity, LearnCells
from ranvier.pipeline.testing import drive
from ranvier.sources import read_frames


def algorithm_seconds(movie: Path) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, on the per-frame path and in learning. Plain calls, as the peer's are."""
    extractor, path, learning = ActivityExtractor(REFERENCE.fps, REFERENCE.diameter), [], []
    for frame in read_frames(movie):
        began = time.process_time()
        _, image = extractor._path(frame.pixels)
        extracted = time.process_time()
        if footprints := extractor._learner.after_frame(image, extractor._path.demixer.lag):
            extractor._path.update(footprints)
        path.append(extracted - began)
        learning.append(time.process_time() - extracted)
    return np.array(path), np.array(learning)


def node_seconds(movie: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same in nodes, with the copy and the bookkeeping of every message."""
    path, learning = [], []
    nodes = ExtractActivity(REFERENCE.fps, REFERENCE.diameter), LearnCells(REFERENCE.diameter)
    with drive(nodes[0]) as extract, drive(nodes[1]) as learner:
        for frame in read_frames(movie):
            began = time.process_time()
            for footprints in learner.take("footprints"):
                extract.feed(footprints=footprints)
            extract.feed(frames=frame)
            extract.take("activity")
            extracted = time.process_time()
            for image in extract.take("bins"):
                learner.feed(bins=image)
                learner.take("cells")
            path.append(extracted - began)
            learning.append(time.process_time() - extracted)
    return np.array(path), np.array(learning)


def onacid_seconds(python: str, movie: Path, truth: Path) -> tuple[np.ndarray, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "onacid.npz")
        command = [
            python,
            DATA / "run_onacid.py",
            movie,
            out,
            "--init-k",
            "80",
            "--expected",
            "600",
        ]
        subprocess.run(command, check=True, capture_output=True)
        with np.load(out) as result, np.load(truth) as reference:
            return result["cpu_seconds"], score(reference, result)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    movie, truth = REFERENCE.files()
    node_path, node_learning = node_seconds(movie)  # first, since setup() compiles the kernels
    path, learning = algorithm_seconds(movie)
    peer, figures = onacid_seconds(sys.argv[1], movie, truth)
    print("| | Mean, ms | p50 | p99 | Times less than OnACID |\n|---|---|---|---|---|")
    for name, seconds in {
        "OnACID": peer,
        "Ranvier's classes, with learning": path + learning,
        "The same, per-frame path alone": path,
        "As nodes, with learning": node_path + node_learning,
        "The nodes' per-frame path alone": node_path,
    }.items():
        times = 1e3 * np.array([seconds.mean(), *np.percentile(seconds, [50, 99])])
        ratio = "" if seconds is peer else f"{peer.mean() / seconds.mean():.1f}"
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in times)} | {ratio} |")
    print(
        f"\nOnACID found {figures['cells']:.0f} cells, with F1 {figures['f1']}, "
        f"trace r {figures['trace_r']} and shift RMS {figures['shift_rms_px']} px."
    )
