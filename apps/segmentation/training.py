"""Training a segmenter on a folder, within a time budget."""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from ranvier.operators.devices import Device, choose_device
from ranvier.operators.segmentation.crops import Example
from ranvier.operators.segmentation.network import NUCLEI, AttentionUNet
from ranvier.operators.segmentation.scores import Matches, match_objects
from ranvier.operators.segmentation.segmenter import Segmenter
from ranvier.operators.segmentation.trainer import SegmenterTrainer
from ranvier.operators.torch_tools.devices import reuse_freed_memory, seeded

from ..options import TrainOptions
from ..shell.session import Session
from ..training import train_for
from .dataset import read_examples

WEIGHTS = "segmenter.npz"
_FINE_TUNING_RATE = 0.2


def held_out(names: Iterable[str], share: float, seed: int) -> list[str]:
    """The images that are kept for validation. At least one is left to train on."""
    ordered = sorted(names)
    count = min(round(share * len(ordered)), len(ordered) - 1)
    return [
        ordered[n] for n in sorted(np.random.default_rng(seed).permutation(len(ordered))[:count])
    ]


def train(
    data: Path,
    start: Path | None,
    from_scratch: bool,
    attention: bool,
    validation: float,
    threads: int,
    minutes: float,
    options: TrainOptions,
) -> None:
    device, seed = choose_device(options.device, "torch"), options.seed
    torch.set_num_threads(threads)
    reuse_freed_memory()
    with seeded(seed):
        network = AttentionUNet(attention) if from_scratch else AttentionUNet.load(start or NUCLEI)
    examples = read_examples(data)
    held = held_out(examples, validation, seed)
    checks = [examples.pop(name) for name in held]
    before = None if from_scratch else _score(network, checks, device)
    rate = 1.0 if from_scratch else _FINE_TUNING_RATE
    trainer = SegmenterTrainer(network, [*examples.values()], rate=rate, seed=seed, device=device)
    with Session("train-segmenter", options.out, WEIGHTS) as session:
        scores = {"images": held, "f1_before": before, "f1": None}
        session.summary |= {
            "started_from": None if from_scratch else str(start or "nuclei"),
            "attention": network.attention,
            "diameter": network.diameter,
            "device": device,
            "images": len(examples),
            "validation": scores,
        }
        kept = f"{len(held)} more kept for validation"
        print(f"Training on {len(examples)} images, with {kept}.", file=sys.stderr)
        weights = session.folder / WEIGHTS
        train_for(minutes, trainer, lambda: network.save(weights), options, session)
        scores["f1"] = after = _score(network, checks, device)
        if after is not None:
            was = "" if before is None else f"; it was {before:.3f} before"
            print(f"F1 on the validation images is {after:.3f}{was}.")
        print(f"Use it with: ranvier segment INPUT --weights {weights}")


def _score(network: AttentionUNet, examples: list[Example], device: Device) -> float | None:
    if not examples:
        return None
    segment = Segmenter(network, device=device)
    return sum((match_objects(truth, segment(image)) for image, truth in examples), Matches()).f1
