"""The point segmenter against classifiers on height and local shape, on a tile left out.

    python benchmarks/point_segmenter.py ../shared/lidar/open/ign_lidarhd [WEIGHTS ...]

Needs the `benchmarks`, `points` and `torch` extras. The peers are gradient-boosted trees, trained
on the other tiles. They get the network's own input features: at the finest scale, and at all four.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from ranvier.operators.points import find_ground
from ranvier.operators.points.pyramid import FEATURES, build_pyramid
from ranvier.operators.points.segmenter import PointSegmenter
from ranvier.operators.points.training import class_ious, true_labels
from ranvier.sources import read_clouds


def features(points):
    columns, rows = [], np.arange(len(points))
    for level in build_pyramid(points, find_ground(points).height):
        rows = level.owners[rows]
        columns.append(level.features[rows])
    return np.hstack(columns)


def report(name, label, tile):
    truth = true_labels(tile)
    began = time.process_time()
    ious = class_ious(label(tile.points), truth)
    took = time.process_time() - began
    thinned = np.random.default_rng(0).random(len(tile)) < 0.25
    sparse = class_ious(label(tile.points[thinned]), truth[thinned])
    each = ", ".join(f"{kind} {iou:.3f}" for kind, iou in ious.items())
    print(
        f"{name}: mIoU {np.mean([*ious.values()]):.3f} ({each}) in {took:.2f} CPU s; "
        f"{np.mean([*sparse.values()]):.3f} on a quarter of the points",
        flush=True,
    )


def compare(folder, held_out, weights):
    tiles = {tile.name: tile for tile in read_clouds(folder)}
    test = tiles.pop(held_out)
    known = np.vstack([features(tile.points) for tile in tiles.values()])
    truth = np.concatenate([true_labels(tile) for tile in tiles.values()])
    for path in [None, *weights]:
        report(path or "shipped weights", PointSegmenter.load(path), test)
    for name, width in ("trees, one scale", FEATURES), ("trees, four scales", known.shape[1]):
        trees = HistGradientBoostingClassifier(random_state=0)
        trees.fit(known[truth >= 0, :width], truth[truth >= 0])
        report(name, lambda points, t=trees, w=width: t.predict(features(points)[:, :w]), test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("weights", type=Path, nargs="*")
    parser.add_argument("--hold-out", default="77055_627760")
    options = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        compare(options.folder, options.hold_out, options.weights)
