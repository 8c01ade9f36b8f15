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

from ranvier.operators.calcium import (
    DeltaF,
    Demix,
    InferSpikes,
    LearnCells,
    MotionCorrector,
    Oasis,
    Register,
)
from ranvier.operators.calcium.nmf import BinLearner, Demixer, frames_per_bin
from ranvier.pipeline.testing import drive
from ranvier.sources import read_frames


def algorithm_seconds(movie: Path) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, on the per-frame path and in learning. Plain calls, as the peer's are."""
    correct, delta_f, oasis = MotionCorrector(), DeltaF(REFERENCE.fps), Oasis(REFERENCE.fps)
    demixer, learner = (
        Demixer(frames_per_bin(REFERENCE.fps, REFERENCE.decay)),
        BinLearner(12, None, True),
    )
    path, learning = [], []
    for frame in read_frames(movie):
        began = time.process_time()
        registered = correct(frame.pixels)
        traces = demixer.demix(registered)
        oasis(delta_f(traces.values, traces.background, resting=0))
        image = demixer.bin(registered)
        demixed = time.process_time()
        if image is not None:
            demixer.footprints = learner.learn(image) or demixer.footprints
        path.append(demixed - began)
        learning.append(time.process_time() - demixed)
    return np.array(path), np.array(learning)


def node_seconds(movie: Path) -> tuple[np.ndarray, np.ndarray]:
    """The same in nodes, with the copy and the bookkeeping of every message."""
    path, learning = [], []
    with (
        drive(Register()) as motion,
        drive(Demix(REFERENCE.fps)) as demix,
        drive(InferSpikes(REFERENCE.fps)) as spikes,
        drive(LearnCells()) as learner,
    ):
        for frame in read_frames(movie):
            began = time.process_time()
            for footprints in learner.take("footprints"):
                demix.feed(footprints=footprints)
            motion.feed(frames=frame)
            demix.feed(registered=motion.take("registered")[0])
            spikes.feed(traces=demix.take("traces")[0])
            spikes.take("activity")
            demixed = time.process_time()
            for image in demix.take("bins"):
                learner.feed(bins=image)
                learner.take("cells")
            path.append(demixed - began)
            learning.append(time.process_time() - demixed)
    return np.array(path), np.array(learning)


def onacid_seconds(python: str, movie: Path, truth: Path) -> np.ndarray:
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
            print("OnACID:", score(reference, result))
            return result["cpu_seconds"]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    movie, truth = REFERENCE.files()
    node_path, node_learning = node_seconds(movie)  # first, since setup() compiles the kernels
    path, learning = algorithm_seconds(movie)
    peer = onacid_seconds(sys.argv[1], movie, truth)
    for name, seconds in {
        "OnACID": peer,
        "with learning": path + learning,
        "per-frame path": path,
        "nodes, with learning": node_path + node_learning,
        "nodes, per-frame path": node_path,
    }.items():
        p50, p99 = 1e3 * np.percentile(seconds, [50, 99])
        print(
            f"{name}: mean {1e3 * seconds.mean():.2f} ms, p50 {p50:.2f}, p99 {p99:.2f}; "
            f"{peer.mean() / seconds.mean():.1f} times less than OnACID"
        )
