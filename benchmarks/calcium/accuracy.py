"""F1, trace correlation and shift error of `ranvier calcium`, with one set of defaults."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from movies import OTHERS, REAL, REFERENCE, score

print("| Movie | Cells found | F1 | Trace r | Shift RMS, px |\n|---|---|---|---|---|")
for case in (REFERENCE, REAL, *OTHERS):
    movie, truth = case.files()
    options = f"--fps {case.fps} --cell-diameter {case.diameter} --decay {case.decay}".split()
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "ranvier.apps", "calcium", movie, "--out", out, *options]
        subprocess.run([*command, "--engine", "inline"], check=True, capture_output=True)
        with np.load(truth) as reference, np.load(Path(out, "results.npz")) as result:
            figures = score(reference, result)
    row = [
        f"{figures[key]:.3f}" if key in figures else "" for key in ("f1", "trace_r", "shift_rms_px")
    ]
    print(f"| {case.title} | {figures['cells']:.0f} | {' | '.join(row)} |", flush=True)
