"""What `ranvier lidar` does."""

import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any, Literal

from ranvier.operators.points import FindClusters, FindGround, SegmentPoints, TrackBoxes
from ranvier.pipeline import Graph, InputError, Output, Stats, launch
from ranvier.sinks.points import INDEX, CloudResults
from ranvier.sources import CloudFiles, Velodyne
from ranvier.sources.points.files import count_clouds
from ranvier.sources.points.velodyne import PORT

from ..gpus import reservation
from ..session import Status, follow, milliseconds, open_view, prepare_folder, write_summary
from .picture import PICTURE, draw_scans

_SCANS = "source.clouds->ground.clouds"
_WRITTEN = "tracks.tracks->results.tracks"
_FAULTS_SHOWN = 10


def open_source(
    name: str,
    *,
    topic: str | None,
    model: str | None,
    calibration: Path | None,
    pace: float | None,
    scans: int | None,
    idle: float | None,
) -> CloudFiles | Velodyne:
    if not name.startswith("udp:"):
        if scans or idle:
            raise InputError(f"--scans and --idle are for a live sensor, and {name} is none")
        return CloudFiles(Path(name), topic, model, calibration, pace, skip_damaged=True)
    if not (address := re.fullmatch(r"udp://([\w.-]*)(?::(\d+))?", name)):
        raise InputError(f"{name} is no address; write one like udp://0.0.0.0:{PORT}")
    if topic or pace:
        raise InputError("--topic and --pace are for files, not for a live sensor")
    host, port = address[1] or "127.0.0.1", int(address[2] or PORT)
    return Velodyne(host, port, model, calibration, scans, idle)


def analyse(
    name: str,
    source: CloudFiles | Velodyne,
    ground: FindGround,
    clusters: FindClusters,
    tracks: TrackBoxes,
    segmenter: SegmentPoints | None,
    *,
    out: Path | None,
    engine: Literal["ray", "inline"],
    address: str | None,
    record: Path | None,
    view: bool,
) -> None:
    graph = Graph()
    graph.add("source", source)
    if isinstance(source, CloudFiles):
        total = count_clouds(source.path, source.topic) or None
    else:
        total = source.scans
    news = _news(source)
    graph.tap(news)
    folder = prepare_folder(out, "lidar", INDEX, PICTURE)
    gpu = reservation(clusters.device) | reservation(segmenter.device if segmenter else "cpu")
    for title, node in {"ground": ground, "clusters": clusters, "tracks": tracks}.items():
        graph.add(title, node, process="scan", **gpu)
    graph.connect(source.clouds, ground.clouds)
    graph.connect(ground.out, clusters.clouds)
    graph.connect(clusters.boxes, tracks.boxes)
    labelled, fields = clusters.out, ["ground", "height", "cluster"]
    if segmenter is not None:
        graph.connect(labelled, graph.add("segmenter", segmenter, process="scan", **gpu).clouds)
        labelled, fields = segmenter.out, [*fields, "category"]
    results = graph.add("results", CloudResults(folder, tuple(fields)))
    graph.connect(labelled, results.clouds)
    graph.connect(tracks.tracks, results.tracks)

    def status(stats: Stats) -> Status:
        note = f"{stats.edges[_SCANS].dropped} dropped"
        return Status(stats.edges[_WRITTEN].delivered, total, note)

    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder / INDEX)
        page = stack.enter_context(open_view(view))
        run = stack.enter_context(launch(graph, engine=engine, address=address, record=record))
        if isinstance(source, Velodyne):
            print(f"Listening on {source.host}:{source.port}. Ctrl-C ends it.", file=sys.stderr)
        completed = follow(run, "scans", status, page)
    stats, heard = run.stats(), list(run.tap(news))
    index = (folder / INDEX).read_text("utf-8") if (folder / INDEX).exists() else ""
    scans = [json.loads(line) for line in index.splitlines()]
    summary: dict[str, Any] = {
        "input": name,
        "device": clusters.device,
        "segmenter_device": segmenter and segmenter.device,
        "completed": completed,
        "scans_in": stats.edges[_SCANS].sent,
        "scans_out": len(scans),
        "dropped": stats.edges[_SCANS].sent - len(scans),
        "points": sum(scan["points"] for scan in scans),
        "clusters": sum(scan["clusters"] for scan in scans),
        "tracks": sum(scan["new_tracks"] for scan in scans),
        "latency_ms": milliseconds(stats.nodes["tracks"].latency),
    }
    summary |= {"faults": heard} if isinstance(source, CloudFiles) else {"packets": heard[-1]}
    write_summary(folder, summary, stats)
    if scans:
        draw_scans([folder / scan["file"] for scan in scans if scan["points"]], folder / PICTURE)
        _report(summary, folder)
    if faults := summary.get("faults"):
        more = [f"and more: see {folder / 'summary.json'}"] * (len(faults) > _FAULTS_SHOWN)
        raise InputError("\n".join(faults[:_FAULTS_SHOWN] + more))
    if not scans:
        raise InputError(f"no scan came from {name}")


def _news(source: CloudFiles | Velodyne) -> Output[Any]:
    return source.faults if isinstance(source, CloudFiles) else source.packets


def _remove_if_empty(path: Path) -> None:
    """So that a run which could not start leaves its folder free for the next try."""
    if path.exists() and not path.stat().st_size:
        path.unlink()


def _report(summary: dict[str, Any], folder: Path) -> None:
    print(
        "{scans_out} of {scans_in} scans ({dropped} dropped): {points} points, "
        "{clusters} clusters, {tracks} tracks.".format(**summary)
    )
    if "packets" in summary:
        print(
            "{received} packets, {lost} lost, {malformed} malformed.".format(**summary["packets"])
        )
    print(f"Results are in {folder}: an .npz for each scan, {PICTURE}, summary.json")
