"""The image segmenter against scikit-image's Otsu + watershed: F1 and time, on one thread.

    python benchmarks/segmentation.py export DIR    # the training images, for train-segmenter
    python benchmarks/segmentation.py score [WEIGHTS ...]
    python benchmarks/segmentation.py time [WEIGHTS ...]

The data is the 2018 Data Science Bowl (BBBC038), as nuclei/train.npz and nuclei/test.npz in
RANVIER_DATA, with the keys ids, kinds, image_NNN and mask_NNN.
"""

import argparse
import functools
import itertools
import os
import statistics
import time
from pathlib import Path

import imagecodecs
import numpy as np
import torch
from scipy import ndimage
from skimage import feature, filters, segmentation
from threadpoolctl import threadpool_limits

from ranvier.operators.segmentation import (
    AttentionUNet,
    Matches,
    ObjectTracker,
    Segmenter,
    match_objects,
    measure_objects,
)
from ranvier.operators.segmentation.instances import without_specks
from ranvier.operators.torch_tools.devices import reuse_freed_memory

DATA = Path(os.environ.get("RANVIER_DATA", Path(__file__).parents[2] / "shared")) / "nuclei"


def load(part):
    with np.load(DATA / f"{part}.npz") as data:
        return [
            (name, kind, data[f"image_{n:03d}"], data[f"mask_{n:03d}"])
            for n, (name, kind) in enumerate(zip(data["ids"], data["kinds"], strict=True))
        ]


def otsu_watershed(pixels, sigma=1, spacing=7):
    grey = filters.gaussian(pixels.mean(axis=2) if pixels.ndim == 3 else pixels, sigma)
    inside = grey > filters.threshold_otsu(grey)
    inside = ~inside if inside.mean() > 0.5 else inside
    depth = ndimage.distance_transform_edt(inside)
    peaks = feature.peak_local_max(depth, min_distance=spacing, exclude_border=False)
    markers = np.zeros(grey.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return without_specks(segmentation.watershed(-depth, markers, mask=inside), 10)


def scores(segment, images):
    found = [(kind, match_objects(mask, segment(image))) for _, kind, image, mask in images]
    pooled = {"all": sum((matches for _, matches in found), Matches())}
    for kind, matches in found:
        pooled[str(kind)] = pooled.get(kind, Matches()) + matches
    return {kind: round(matches.f1, 3) for kind, matches in pooled.items()}


def segmenters(files):
    networks = {"shipped": AttentionUNet.load()} | {f: AttentionUNet.load(f) for f in files}
    return {name: Segmenter(network) for name, network in networks.items()}


def export(folder):
    for part in ("images", "masks"):
        Path(folder, part).mkdir(parents=True)
    for name, _, image, mask in load("train"):
        imagecodecs.imwrite(Path(folder, "images", f"{name}.png"), image)
        imagecodecs.imwrite(Path(folder, "masks", f"{name}.png"), mask)


def score(*files):
    sample, test = load("train")[::16], load("test")
    peers = [
        functools.partial(otsu_watershed, sigma=sigma, spacing=spacing)
        for sigma, spacing in itertools.product((1, 2), (5, 7, 10))
    ]
    peer = max(peers, key=lambda peer: scores(peer, sample)["all"])
    for name, segment in {f"Otsu + watershed {peer.keywords}": peer, **segmenters(files)}.items():
        print(name, scores(segment, test), flush=True)


def milliseconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return 1e3 * (time.perf_counter() - started)


def timing(*files):
    images = [image for _, _, image, _ in load("test") if image.shape == (256, 256)]
    methods = {"Otsu + watershed": otsu_watershed, **segmenters(files)}
    times = {name: [] for name in methods}
    for _ in range(5):  # in turns, so that a busy moment falls on all alike
        for name, segment in methods.items():
            segment(images[0])
            times[name] += [milliseconds(segment, image) for image in images]
    peer = statistics.median(times["Otsu + watershed"])
    print(f"Medians over {len(images)} test images of 256×256, five times each:")
    for name, each in times.items():
        print(f"{name}: {statistics.median(each):.1f} ms, {statistics.median(each) / peer:.2f}×")
    segment = methods["shipped"]
    for side in (1, 2, 4, 8):
        frame = np.block(
            [[images[(r + c) % len(images)] for c in range(side)] for r in range(side)]
        )
        labels, track = segment(frame), ObjectTracker()
        steps = (segment, frame), (track, labels), (measure_objects, labels, frame)
        medians = [statistics.median(milliseconds(*step) for _ in range(5)) for step in steps]
        line = "{}×{}, {} objects: segment {:.1f} ms, track {:.1f} ms, measure {:.1f} ms"
        print(line.format(*frame.shape, labels.max(), *medians))


if __name__ == "__main__":
    tasks = {"export": export, "score": score, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("paths", nargs="*")
    options = parser.parse_args()
    torch.set_num_threads(1)
    reuse_freed_memory()  # as the node does; the peer gains from it too
    with threadpool_limits(1):
        tasks[options.task](*options.paths)
