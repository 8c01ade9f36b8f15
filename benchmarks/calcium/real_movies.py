"""`ranvier calcium` on real movies, scored by the independent `real.py`."""

import contextlib
import sys
import tempfile

import numpy as np
from movies import DATA

sys.path.insert(0, str(DATA))
import real

SEEDS = range(5)
PLANTED = {"cortex": (7, 12, 1.2, 60, 0.6), "mesoscope": (15, 6, 0.5, 60, 0.8)}


def apart(case, *arguments, **named):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return case(*arguments, **named)


print("| Movie | Against | Cells found | Result |\n|---|---|---|---|")
got = apart(real.CASES["cortex"])
print(
    f"| Cortex | Its providers' labels | {got['cells']:.0f} | Precision {got['precision']:.2f}, "
    f"recall of the active {got['recall_active']:.2f}, F1 {got['f1']:.2f} |"
)
for name, settings in PLANTED.items():
    runs = [apart(real.planted, real.REAL / f"{name}.tif", *settings, seed=seed) for seed in SEEDS]
    cells, found, r = ([run[key] for run in runs] for key in ("cells", "found", "trace_r"))
    print(
        f"| {name.title()} | 60 planted cells | {np.mean(cells):.0f} | {np.mean(found):.2f} found "
        f"({', '.join(f'{share:.2f}' for share in found)}), trace r {np.mean(r):.2f} |"
    )
got = apart(real.CASES["endoscope"])
print(
    f"| Endoscope | Batch CNMF-E | {got['cells']:.0f} | Precision {got['precision']:.2f}, recall "
    f"{got['recall']:.2f}, F1 {got['f1']:.2f}, trace r {got['trace_r']:.2f} |"
)
