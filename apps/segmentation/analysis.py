"""What `ranvier segment` does."""

import csv
import sys
from pathlib import Path
from typing import Literal

import torch

from ranvier.operators.segmentation import (
    AttentionUNet,
    MeanFrame,
    MeasureObjects,
    Segment,
    TrackObjects,
)
from ranvier.pipeline import Graph, InputError, Stats, launch
from ranvier.sinks.segmentation.writer import FRAMES, PRODUCTS, SegmentationResults

from ..gpus import reservation
from ..session import Status, follow, milliseconds, open_view, prepare_folder, write_summary
from .inputs import Opened


def analyse(
    name: str,
    source: Opened,
    segment: Segment,
    track: TrackObjects | None,
    measure: MeasureObjects,
    *,
    mean: bool,
    threads: int,
    out: Path | None,
    engine: Literal["ray", "inline"],
    address: str | None,
    record: Path | None,
    view: bool,
) -> None:
    if segment.weights is not None:  # or a bad file would be refused only once Ray has started
        AttentionUNet.load(Path(segment.weights))
    folder = prepare_folder(out, "segment", *PRODUCTS)
    for note in source.notes:
        print(note, file=sys.stderr)

    graph, gpu = Graph(), reservation(segment.device)
    frames = graph.add("source", source.node).frames
    if mean:
        averager = graph.add("mean", MeanFrame(), process="segment", threads=threads, **gpu)
        graph.connect(frames, averager.frames)
        frames = averager.mean
    graph.add("segment", segment, process="segment", threads=threads, **gpu)
    graph.connect(frames, segment.frames)
    objects = segment.objects
    if track is not None:
        graph.connect(objects, graph.add("track", track, process="objects").objects)
        objects = track.tracked
    graph.connect(objects, graph.add("measure", measure, process="objects").objects)
    results = SegmentationResults(folder, () if mean else source.names)
    graph.add("results", results, process="objects")
    graph.connect(objects, results.objects)
    graph.connect(measure.measurements, results.measurements)
    entrance = f"source.frames->{'mean' if mean else 'segment'}.frames"

    def status(stats: Stats) -> Status:
        edge = stats.edges[entrance]
        return Status(edge.delivered, source.total, f"{edge.dropped} dropped")

    torch.set_num_threads(threads)  # for the inline engine
    with (
        open_view(view) as page,
        launch(graph, engine=engine, address=address, record=record) as run,
    ):
        completed = follow(run, "frames", status, page)
    stats, counts = run.stats(), _objects_by_frame(folder)
    frames_in = stats.edges[entrance].sent
    dropped = stats.edges[entrance].dropped if mean else frames_in - len(counts)
    summary = {
        "input": name,
        "weights": str(segment.weights or "nuclei"),
        "device": segment.device,
        "diameter": segment.diameter,
        "polarity": segment.polarity,
        "threshold": segment.threshold,
        "min_confidence": segment.min_confidence,
        "min_area": segment.min_area,
        "tracked": track is not None,
        "mean": mean,
        "completed": completed,
        "frames_in": frames_in,
        "frames_out": len(counts),
        "dropped": dropped,
        "objects": sum(counts),
        "latency_ms": milliseconds(stats.nodes["measure"].latency),
    }
    write_summary(folder, summary, stats)
    if not counts:
        raise InputError(f"no frame came from {name}")
    where = f"the mean of {frames_in - dropped}" if mean else len(counts)
    print(f"{sum(counts)} objects in {where} of {frames_in} frames ({dropped} dropped).")
    if not any(counts):
        print("If overlay.png shows objects, give their size in pixels with --diameter.")
    print(f"Results are in {folder}: {', '.join(PRODUCTS)}, summary.json")


def _objects_by_frame(folder: Path) -> list[int]:
    if not (folder / FRAMES).exists():
        return []
    with (folder / FRAMES).open(encoding="utf-8", newline="") as file:
        return [int(row["objects"]) for row in csv.DictReader(file)]
