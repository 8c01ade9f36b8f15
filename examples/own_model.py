"""Your own Torch model in the `Segment` node, which adds tiling, instances and a place in a graph.

Run `python examples/own_model.py [FOLDER]`. It needs the `torch` extra.
"""

import sys
import time

import numpy as np
import torch
from torch import nn

from ranvier.operators.segmentation import MeasureObjects, Segment, TrackObjects
from ranvier.pipeline import Frame, Graph, Items, launch
from ranvier.sinks import SegmentationResults


def build_model() -> nn.Module:
    """Maps [1, 1, H, W], with the background near 0 and objects near 1, to a logit per pixel.

    This one blurs and thresholds. Build yours here, and load its weights.
    """
    blur = nn.Conv2d(1, 1, 5, padding=2)
    with torch.no_grad():
        blur.weight.fill_(10 / 25)
        blur.bias.fill_(-5.5)
    return blur


def movie(count: int) -> list[Frame]:
    """Three discs, of which two touch, drifting to the right."""
    y, x = np.mgrid[:96, :160]
    random = np.random.default_rng(0)
    frames = []
    for index in range(count):
        discs = [np.hypot(y - a, x - b - 2 * index) < 11 for a, b in [(25, 20), (60, 30), (70, 48)]]
        pixels = random.poisson(100 + 400 * np.any(discs, axis=0)).astype(np.uint16)
        frames.append(Frame(pixels, index))
    return frames


def run(folder: str, engine: str = "ray", count: int = 40) -> None:
    graph = Graph()
    source = graph.add("source", Items(movie(count)))
    segment = graph.add("segment", Segment(model=build_model), process="loop")
    track = graph.add("track", TrackObjects(), process="loop")
    measure = graph.add("measure", MeasureObjects(), process="loop")
    results = graph.add("results", SegmentationResults(folder), process="loop")
    graph.chain(source, segment, track, measure)
    graph.connect(track.tracked, results.objects)
    graph.connect(measure.measurements, results.measurements)
    with launch(graph, engine=engine) as running:
        running.wait()


if __name__ == "__main__":
    out = sys.argv[1] if sys.argv[1:] else time.strftime("ranvier-out/own-model-%Y%m%d-%H%M%S")
    run(out)
    print(f"labels.tif, objects.csv and overlay.png are in {out}")
