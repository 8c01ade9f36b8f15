"""What `ranvier train-point-segmenter` does."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ranvier.operators.budget import Budget
from ranvier.operators.devices import Device, choose_device
from ranvier.operators.points.segmenter import PointSegmenter  # first: it asks for the extra
from ranvier.pipeline import InputError
from ranvier.pipeline.base.errors import suggest
from ranvier.sources import read_clouds

from ..shell.session import Session

WEIGHTS = "weights.npz"
_REPORTS = 20


def teach(
    paths: Sequence[Path],
    hold_out: Sequence[str],
    *,
    minutes: float,
    cpu_time: bool,
    attention: bool,
    start: Path | None,
    device: Device,
    seed: int,
    out: Path | None,
) -> None:
    import torch

    from ranvier.operators.points.network import PointNetwork
    from ranvier.operators.points.training import PointTrainer, class_ious, true_labels
    from ranvier.operators.torch_tools.devices import reuse_freed_memory, seeded

    device = choose_device(device, "torch")
    torch.set_num_threads(1)
    reuse_freed_memory()
    if start is None:
        with seeded(seed):
            segmenter = PointSegmenter(PointNetwork(attention).to(device))
    elif attention:
        segmenter = PointSegmenter.load(start, device)
    else:
        raise InputError("--weights sets the network, so it excludes --no-attention")
    clouds = [cloud for path in paths for cloud in read_clouds(path)]
    names = [cloud.name for cloud in clouds]
    for name in set(hold_out) - set(names):
        raise InputError(f"--hold-out {name} is none of the tiles. {suggest(name, names)}")
    tiles = [cloud for cloud in clouds if cloud.name not in hold_out]
    held_out = [cloud for cloud in clouds if cloud.name in hold_out]
    if not tiles:
        raise InputError("--hold-out leaves no tile to train on")
    truths = [true_labels(tile) for tile in held_out]
    with Session("train-point-segmenter", out, WEIGHTS) as session:
        scores: dict[str, Any] = {}
        session.summary |= {
            "tiles": [tile.name for tile in tiles],
            "minutes": minutes,
            "cpu_time": cpu_time,
            "attention": segmenter.network.attention,
            "seed": seed,
            "device": device,
            "held_out": scores,
        }
        trainer = PointTrainer(segmenter.network, tiles, seed)
        budget = Budget(60 * minutes, time.process_time if cpu_time else time.monotonic)
        report_every = budget.seconds / _REPORTS
        with session.uninterrupted() as interrupts:  # so that it ends after a whole step
            for loss in budget.train(trainer.step, report_every, lambda: bool(interrupts)):
                share = min(budget.spent / budget.seconds, 1)
                segmenter.save(session.folder / WEIGHTS)
                session.summary |= {"minutes": minutes * share, "steps": trainer.steps}
                session.summary["loss"] = loss
                print(f"{share:.0%}: step {trainer.steps}, loss {loss:.3f}", file=sys.stderr)
        session.is_complete = budget.spent >= budget.seconds
        for tile, truth in zip(held_out, truths, strict=True):
            if ious := class_ious(segmenter(tile.points), truth):
                scores[tile.name] = {"miou": fmean(ious.values()), "iou": ious}
                print(f"{tile.name}: mIoU {scores[tile.name]['miou']:.3f}")
