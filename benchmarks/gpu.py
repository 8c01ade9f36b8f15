"""Check that the GPU gives the CPU's results, and time both. It needs no install and no Ray.

    python benchmarks/gpu.py [--small] [NAME ...]

It needs NumPy, SciPy, Numba, numba-cuda and, for Torch's operators, Torch. It exits with an error
at the first result that differs.
"""

import argparse
import functools
import sys
import types
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
# The folders stand in for the package. That of the sources is not run, as it imports file readers.
for name, folder in {"ranvier": ROOT, "ranvier.sources": ROOT / "sources"}.items():
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(folder)]

import gpu_others  # noqa: E402
from calcium.mosaic import Mosaic  # noqa: E402

from ranvier.operators.devices import choose_device  # noqa: E402
from ranvier.pipeline import RanvierError  # noqa: E402

TOLERANCE = 0.01  # rounding can end the descent a sweep sooner or later


def calcium(name, small, size, cells, piecewise=False):
    """The whole per-frame path, with the upload, the download and every tenth frame's bin."""
    mosaic = Mosaic(26, 4, piecewise, 7) if small else Mosaic(size, cells, piecewise)
    learned = mosaic.learn(160 if small else 450)
    pieces = mosaic.next_pieces(3 if small else 256)
    (ours, cpu), (theirs, gpu) = (mosaic.play(pieces, device) for device in ("cpu", "cuda"))
    worst = 0.0
    for field in "shift", "traces", "dff", "spikes", "settled_spikes":
        a, b = (np.array([getattr(each, field) for each in run]) for run in (ours, theirs))
        assert np.array_equal(np.isnan(a), np.isnan(b)), f"{name}: {field} has other gaps"
        difference = np.sqrt(np.nansum((a - b) ** 2) / (np.nansum(a * a) or 1))
        assert difference <= TOLERANCE, f"{name}: {field} differs by {difference:.2g}"
        worst = max(worst, difference)
    what = f"{'small' if small else f'{size}×{size}'}, {learned.cells:,} cells"
    return what, worst, 1e3 * cpu[1:].mean(), 1e3 * gpu[1:].mean()  # the first frame allocates


def other(name, small):
    times = (gpu_others.milliseconds(name, device, small) for device in ("cpu", "cuda"))
    what = "small" if small else gpu_others.CASES[name].what
    return what, gpu_others.parity(name, small), *times


CASES = {
    "calcium": functools.partial(calcium, size=512, cells=400),
    "calcium, large": functools.partial(calcium, size=2048, cells=5000),
    "calcium, large and piecewise": functools.partial(
        calcium, size=2048, cells=5000, piecewise=True
    ),
    **dict.fromkeys(gpu_others.CASES, other),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="; ".join(CASES))
    parser.add_argument("--small", action="store_true", help="tiny inputs, as the simulator needs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"there is no case '{unknown.pop()}'; choose from: {'; '.join(CASES)}")
    try:
        choose_device("cuda", "numba")
    except RanvierError as error:
        sys.exit(str(error))
    print(
        "| Operator | Input | Difference | CPU, ms | GPU, ms | Ratio |\n|---|---|---|---|---|---|"
    )
    for name in options.names or CASES:
        what, difference, cpu, gpu = CASES[name](name, options.small)
        row = name, what, f"{difference:.1g}", f"{cpu:.2f}", f"{gpu:.2f}", f"{cpu / gpu:.1f}"
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
