"""Spike inference against electrical recordings: Pearson r in 40 ms bins, with no lag fitted."""

import numpy as np
from movies import DATA

from ranvier.operators.calcium import Oasis

DECAYS = {"GC6f": 0.4, "GC6s": 1.2, "jGCaMP8f": 0.1}
"""Round figures for each indicator, in seconds, not fitted to these recordings."""
BIN = 0.04


def correlation(recording, decay: float, delay: int) -> float:
    inferred, true = [], []
    for sweep in range(int(recording["n_sweeps"])):
        times, dff = recording[f"time_{sweep}"], recording[f"dff_{sweep}"]
        oasis = Oasis(float(recording["fps"]), decay, delay)
        spikes = np.nan_to_num([oasis([value])[0] for value in dff][delay:])
        edges = np.arange(times[0], times[-1], BIN)
        inferred.append(np.histogram(times[: len(spikes)], edges, weights=spikes)[0])
        true.append(np.histogram(recording[f"spike_times_{sweep}"], edges)[0])
    return np.corrcoef(np.concatenate(inferred), np.concatenate(true))[0, 1]


print(f"| Delay in samples | {' | '.join(DECAYS).replace('GC6', 'GCaMP6')} | Mean |\n{'|---' * 5}|")
for delay in (0, 2):
    scores = {name: [] for name in DECAYS}
    for name, decay in DECAYS.items():
        for path in sorted((DATA / "spikes").glob(f"*{name}*.npz")):
            with np.load(path) as recording:
                scores[name].append(correlation(recording, decay, delay))
    cells = (", ".join(f"{score:.2f}" for score in each) for each in scores.values())
    print(f"| {delay} | {' | '.join(cells)} | {np.concatenate([*scores.values()]).mean():.2f} |")
