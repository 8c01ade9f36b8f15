"""How the per-frame path's time grows with the frame, against reading the frame once."""

import time

import matplotlib.pyplot as plt
import numpy as np
from mosaic import Mosaic

from ranvier.operators.calcium.motion.corrector import MotionCorrector
from ranvier.operators.numba_tools import threads

SIZES = {256: 100, 512: 400, 1024: 1600, 2048: 5000}
LEARNED, TIMED = 450, 128  # frames; the template is rebuilt once in 128
THREADS = threads.most


def read_seconds(size):
    """For the maximum of a uint16 frame, in a movie too large for any cache."""
    movie, spent = np.ones((max((512 << 20) // (2 * size * size), 1), size, size), np.uint16), []
    for frame in movie:
        began = time.perf_counter()
        frame.max()
        spent.append(time.perf_counter() - began)
    return np.median(spent)


def measure(size, cells):
    mosaic = Mosaic(size, cells)
    threads.most = 1
    learned = mosaic.learn(LEARNED)
    pieces = mosaic.next_pieces(TIMED)
    alone = mosaic.play(pieces)[1].mean()
    threads.most = THREADS
    shared = mosaic.play(pieces)[1].mean()
    threads.most, motion = 1, MotionCorrector(piecewise=True)
    for piece in pieces[:64]:  # until the template is rebuilt rarely
        motion(mosaic.frame(piece))
    motion._learned, mosaic._extractor._path.motion = LEARNED, motion
    piecewise = mosaic.play(pieces)[1].mean()
    seconds = read_seconds(size), alone, shared, piecewise, learned.learning_seconds
    return learned.cells, 1e3 * np.array(seconds)


def draw(times):
    figure, axes = plt.subplots(figsize=(6.4, 4), layout="constrained")
    names = "reading the frame once", "one thread", f"{THREADS} threads", "piecewise, one thread"
    for name, column in reversed(list(zip(names, times.T, strict=False))):
        axes.loglog(list(SIZES), column, "o-", label=name)
    axes.axhline(1e3 / 30, color="grey", linestyle=":", label="a frame at 30 Hz")
    axes.set_xticks(list(SIZES), [f"{n}×{n}\n{cells:,} cells" for n, cells in SIZES.items()])
    axes.tick_params("x", which="minor", bottom=False, labelbottom=False)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(ylabel="ms a frame", title="The calcium per-frame path")
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    figure.savefig("scaling.png", dpi=100)


if __name__ == "__main__":
    print(
        f"| Frame | Cells, found and true | One read, ms | One thread, ms | In reads "
        f"| {THREADS} threads, ms | Piecewise, one thread, ms | Learning, ms |\n"
        "|---|---|---|---|---|---|---|---|"
    )
    rows = []
    for size, cells in SIZES.items():
        found, row = measure(size, cells)
        read, alone, shared, piecewise, learning = row
        print(
            f"| {size}×{size} | {found:,} / {cells:,} | {read:.2f} | {alone:.1f} "
            f"| {alone / read:.0f} | {shared:.1f} | {piecewise:.1f} | {learning:.1f} |",
            flush=True,
        )
        rows.append(row)
    draw(np.array(rows))
    print("\n![Time a frame against frame size](scaling.png)")
