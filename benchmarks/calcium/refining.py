"""Live against refined ΔF/F on virtual tissue, as the correlation with the true calcium."""

import time
import warnings

import numpy as np
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor, refine_activity
from ranvier.pipeline import Notice
from ranvier.sources import VirtualTissue

FPS, FRAMES, SEEDS = 15, 900, range(100, 110)
CASES = {"Cells alone": {}, "25 dendrites": {"dendrites": 25}, "Bending by 1.5 px": {"warp": 1.5}}


def trace(activities, cell):
    return np.array([each.dff[cell] if cell < len(each.dff) else np.nan for each in activities])


def compare(seed, extras):
    """Each true cell's three correlations, and the ratio of the CPU times."""
    tissue = VirtualTissue(96, 20, FPS, 12, seed=seed, **extras)
    frames, states = zip(*[(tissue.next_frame(), tissue.state) for _ in range(FRAMES)], strict=True)
    calcium = np.transpose([state.calcium for state in states])
    extract, began = ActivityExtractor(FPS, 12), time.process_time()
    live = [extract(pixels, index) for index, pixels in enumerate(frames)]
    cells, between = extract.cells, time.process_time()
    refined = list(refine_activity(lambda: zip(frames, live, strict=True), cells, FPS))
    cost = (time.process_time() - between) / (between - began)
    rows, distances = [], cdist(cells.centres, tissue.centres + states[0].shift)
    for cell, apart in zip(cells.ids, distances, strict=True):
        true, before, after = calcium[apart.argmin()], trace(live, cell), trace(refined, cell)
        if apart.min() < 4 and (known := np.isfinite(before)).sum() > 100:
            pairs = (true[known], before[known]), (true[known], after[known]), (true, after)
            rows.append([np.corrcoef(*pair)[0, 1] for pair in pairs])
    return rows, cost


warnings.simplefilter("ignore", Notice)
print("| Tissue | Cells | Live | Refined, same frames | Refined, all frames | CPU time over live |")
print("|---|---|---|---|---|---|")
for title, extras in CASES.items():
    found, costs = zip(*(compare(seed, extras) for seed in SEEDS), strict=True)
    means = " | ".join(f"{mean:.3f}" for mean in np.concatenate(found).mean(0))
    print(f"| {title} | {sum(map(len, found))} | {means} | {np.median(costs):.1f} |", flush=True)
