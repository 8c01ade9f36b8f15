"""Rigid against piecewise correction on virtual movies that bend and hold dendrites."""

import numpy as np
from movies import REFERENCE, score
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import ActivityExtractor, MotionCorrector
from ranvier.operators.calcium.kernels.warp_kernels import field_at
from ranvier.sources import VirtualTissue, read_frames

SIZE, CELLS, DENDRITES, FRAMES, SEED = 256, 80, 30, 900, 21


def corrections(frame, size):
    """Points 8 px apart in the registered frame, and what was corrected at each."""
    places = np.ascontiguousarray(np.mgrid[4:size:8, 4:size:8].reshape(2, -1).T, np.float32)
    field = np.zeros((2, 1, 1), np.float32) if frame.warp is None else frame.warp
    return places, frame.shift + field_at(field, places, size, size)


def rms(left):
    """Over frames and points, about each point's own mean."""
    return np.sqrt(np.var(left, 0).sum(1).mean())


def virtual(warp):
    tissue = VirtualTissue(SIZE, CELLS, seed=SEED, warp=warp, dendrites=DENDRITES)
    kinds = [
        (MotionCorrector(piecewise=p), ActivityExtractor(30, piecewise=p), [])
        for p in (False, True)
    ]
    calcium, columns = [], ([], [])
    for _ in range(FRAMES):
        pixels, moved = tissue.next_frame(), tissue.displacement()
        calcium.append(tissue.state.calcium)
        for (correct, extract, left), traces in zip(kinds, columns, strict=True):
            places, correction = corrections(correct(pixels), SIZE)
            y, x = (places - correction).round().clip(0, SIZE - 1).astype(int).T
            left.append(correction + moved[:, y, x].T)
            traces.append(extract(pixels).traces)
    for (_, extract, left), traces in zip(kinds, columns, strict=True):
        # The registered frame has a geometry of its own, in which the truth is placed.
        near = cdist(tissue.centres, places).argmin(1)
        truth = {
            "centres": tissue.centres + np.mean(left, 0)[near],
            "traces": np.transpose(calcium),
        }
        table = np.full((len(traces[-1]), FRAMES), np.nan)
        for frame, values in enumerate(traces):
            table[: len(values), frame] = values
        cells = extract.cells
        known = cells.ids < len(table)
        table = table[cells.ids[known]]
        found = {"centres": cells.centres[known], "traces": table}
        yield rms(left), score(truth, found | {"added_at": np.isfinite(table).argmax(1)})


def reference(piecewise):
    movie, truth = REFERENCE.files()
    correct, shifts = MotionCorrector(piecewise=piecewise), np.load(truth)["shifts"]
    frames = zip(read_frames(movie), shifts, strict=True)
    return rms([corrections(correct(frame.pixels), 512)[1] + shift for frame, shift in frames])


print("| Movie | Motion left, px | Cells found | Found that are not cells | Trace r |")
print("|---|---|---|---|---|")
for warp in 0, 0.5, 1.5, 3:
    cells = [
        (
            f"{left:.3f}",
            f"{figures['recall'] * CELLS:.0f}",
            f"{(1 - figures['precision']) * figures['cells']:.0f}",
            f"{figures['trace_r']:.2f}",
        )
        for left, figures in virtual(warp)
    ]
    pairs = " | ".join(" → ".join(pair) for pair in zip(*cells, strict=True))
    print(f"| {f'Bends by {warp} px' if warp else 'Rigid'} | {pairs} |", flush=True)
print(f"| The rigid reference movie | {reference(False):.3f} → {reference(True):.3f} | | | |")
