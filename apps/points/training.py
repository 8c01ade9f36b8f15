"""What `ranvier train-point-segmenter` does."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from ranvier.operators.devices import choose_device
from ranvier.operators.points.network import PointNetwork
from ranvier.operators.points.segmenter import PointSegmenter
from ranvier.operators.points.training import PointTrainer, class_ious, true_labels
from ranvier.operators.torch_tools.devices import reuse_freed_memory, seeded
from ranvier.pipeline import InputError
from ranvier.pipeline.base.errors import suggest
from ranvier.sources import read_clouds

from ..options import TrainOptions
from ..shell.session import Session
from ..training import train_for

WEIGHTS = "weights.npz"


def train(
    paths: Sequence[Path],
    hold_out: Sequence[str],
    start: Path | None,
    attention: bool,
    minutes: float,
    options: TrainOptions,
) -> None:
    device = choose_device(options.device, "torch")
    torch.set_num_threads(1)
    reuse_freed_memory()
    if start is None:
        with seeded(options.seed):
            segmenter = PointSegmenter(PointNetwork(attention).to(device))
    else:
        segmenter = PointSegmenter.load(start, device)
    clouds = [cloud for path in paths for cloud in read_clouds(path)]
    names = [cloud.name for cloud in clouds]
    for name in set(hold_out) - set(names):
        raise InputError(f"--hold-out {name} is none of the tiles. {suggest(name, names)}")
    tiles = [cloud for cloud in clouds if cloud.name not in hold_out]
    held_out = [cloud for cloud in clouds if cloud.name in hold_out]
    if not tiles:
        raise InputError("--hold-out leaves no tile to train on")
    truths = [true_labels(tile) for tile in held_out]
    with Session("train-point-segmenter", options.out, WEIGHTS) as session:
        scores: dict[str, Any] = {}
        session.summary |= {
            "tiles": [tile.name for tile in tiles],
            "attention": segmenter.network.attention,
            "device": device,
            "held_out": scores,
        }
        trainer = PointTrainer(segmenter.network, tiles, options.seed)
        weights = session.folder / WEIGHTS
        train_for(minutes, trainer, lambda: segmenter.save(weights), options, session)
        for tile, truth in zip(held_out, truths, strict=True):
            if ious := class_ious(segmenter(tile.points), truth):
                scores[tile.name] = {"miou": fmean(ious.values()), "iou": ious}
                print(f"{tile.name}: mIoU {scores[tile.name]['miou']:.3f}")
