"""True and false cells after five minutes and after an hour of a simulated movie.

The movie is a temporary file of 5.5 GB.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from movies import DATA
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor

FPS, CELLS, MINUTES = 30, 50, (5, 20, 60)

print(f"| Minutes | True cells found, of {CELLS} | False cells | Silent cells |\n|---|---|---|---|")
with tempfile.TemporaryDirectory() as folder:
    options = f"--size 160 --cells {CELLS} --frames {60 * FPS * MINUTES[-1]} --seed 21".split()
    subprocess.run([sys.executable, DATA / "simulate.py", folder, *options], check=True)
    with np.load(Path(folder, "truth.npz")) as truth:
        centres = truth["centres"] + truth["shifts"][0]
    extract = ActivityExtractor(FPS, 12)
    for index, frame in enumerate(tifffile.memmap(Path(folder, "movie.tif"), mode="r")):
        extract(np.asarray(frame), index)
        if (minutes := (index + 1) / (60 * FPS)) in MINUTES:
            cells = extract.cells
            is_far = cdist(centres, cells.centres) > 5
            true = np.count_nonzero(~is_far[linear_sum_assignment(is_far)])
            print(f"| {minutes:.0f} | {true} | {len(cells.ids) - true} | {len(cells.silent_ids)} |")
