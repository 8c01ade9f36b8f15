"""What following costs a frame, early and late in a long acquisition that another process writes.

python benchmarks/follow.py [--pages 20000] [--size 128] [--rate 1000]
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

from ranvier.pipeline.testing import drive
from ranvier.sources import Movie, read_frames

PAGES_PER_FILE = {"one file": None, "rolling files": 500, "a file a frame": 1}


def write(folder: Path, pages: int, size: int, rate: float, per_file: int) -> None:
    """Each frame holds its number, and the time at which its writing began."""
    pixels = np.ones((size, size), np.uint16)
    started = time.perf_counter()
    for first in range(0, pages, per_file):
        path = folder / f"scan_{first // per_file:05}.tif"
        with path.open("wb") as file, tifffile.TiffWriter(file, bigtiff=True) as tiff:
            for number in range(first, min(first + per_file, pages)):
                time.sleep(max(started + number / rate - time.perf_counter(), 0))
                pixels[0, :8].view(np.float64)[:] = number, time.perf_counter()
                tiff.write(pixels, contiguous=False, metadata=None)
                file.flush()


def follow(folder: Path, pages: int) -> np.ndarray:
    """For each frame, the reader's processor time and the delay since its writing began."""
    rows, spent = [], time.process_time()
    with drive(Movie(folder, follow=True, idle=2)) as movie:
        while not movie.ended:
            movie.tick()
            for frame in movie.take("frames"):
                number, written = frame.pixels[0, :8].view(np.float64)
                assert number == len(rows) and frame.pixels[1:].all(), "torn or out of turn"
                rows.append((time.process_time() - spent, time.perf_counter() - written))
                spent = time.process_time()
    assert len(rows) == pages
    return np.array(rows)


def plain_reading() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plain.tif")
        tifffile.imwrite(path, np.ones((500, 512, 512), np.uint16), metadata=None)
        started = time.perf_counter()
        count = sum(1 for _ in read_frames(path))
        middle = time.perf_counter()
        with tifffile.TiffFile(path) as tiff:
            sum(page.asarray().size for page in tiff.pages)
        ours, theirs = (1e6 * t / count for t in (middle - started, time.perf_counter() - middle))
    print(f"a finished 512×512 frame: {ours:.0f} µs; tifffile's page loop: {theirs:.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=20_000)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--rate", type=float, default=1000)
    options = parser.parse_args()
    tenth = options.pages // 10
    print("layout: processor µs a frame, first and last tenth; delay ms p50/p99, likewise")
    for name, per_file in PAGES_PER_FILE.items():
        with tempfile.TemporaryDirectory() as folder:
            job = Path(folder), options.pages, options.size, options.rate, per_file or options.pages
            writer = multiprocessing.Process(target=write, args=job)
            writer.start()
            rows = follow(Path(folder), options.pages)
            writer.join()
        ends = rows[1:tenth], rows[-tenth:]
        costs = [f"{1e6 * end[:, 0].mean():.0f}" for end in ends]
        delays = ["{:.1f}/{:.1f}".format(*np.percentile(1e3 * e[:, 1], [50, 99])) for e in ends]
        print(f"{name}: {', '.join(costs)}; {', '.join(delays)}")
    plain_reading()


if __name__ == "__main__":
    main()
