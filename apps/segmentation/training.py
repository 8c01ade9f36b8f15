"""Training a segmenter on a folder, within a time budget."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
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

from ..shell.session import Session
from .dataset import read_examples

WEIGHTS = "segmenter.npz"
_FINE_TUNING_RATE = 0.2
_REPORT_EVERY = 15.0


def held_out(names: Iterable[str], share: float, seed: int) -> list[str]:
    """The images that are kept for validation. At least one is left to train on."""
    ordered = sorted(names)
    count = min(round(share * len(ordered)), len(ordered) - 1)
    return [
        ordered[n] for n in sorted(np.random.default_rng(seed).permutation(len(ordered))[:count])
    ]


def train(
    data: Path,
    *,
    start: Path | None,
    from_scratch: bool,
    attention: bool,
    minutes: float,
    cpu_time: bool,
    validation: float,
    device: Device,
    threads: int,
    out: Path | None,
    seed: int,
) -> None:
    device = choose_device(device, "torch")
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
    with Session("train-segmenter", out, WEIGHTS) as session:
        scores = {"images": held, "f1_before": before, "f1": None}
        session.summary |= {
            "started_from": None if from_scratch else str(start or "nuclei"),
            "attention": network.attention,
            "diameter": network.diameter,
            "seed": seed,
            "device": device,
            "images": len(examples),
            "cpu_time": cpu_time,
            "validation": scores,
        }
        _say(f"Training on {len(examples)} images, with {len(held)} more kept for validation.")
        weights = session.folder / WEIGHTS
        clock = time.process_time if cpu_time else time.monotonic
        _learn(session, trainer, 60 * minutes, clock, lambda: network.save(weights))
        scores["f1"] = after = _score(network, checks, device)
        if after is not None:
            was = "" if before is None else f"; it was {before:.3f} before"
            print(f"F1 on the validation images is {after:.3f}{was}.")
        print(f"Use it with: ranvier segment INPUT --weights {weights}")


def _learn(
    session: Session,
    trainer: SegmenterTrainer,
    budget: float,
    clock: Callable[[], float],
    save: Callable[[], None],
) -> None:
    """A signal ends it after a whole step. Each of the losses is the mean between two reports."""
    started, spent = clock(), 0.0
    losses: list[float] = []
    with session.uninterrupted() as interrupts:
        while not losses or (spent < budget and not interrupts):
            until = min(spent + _REPORT_EVERY, budget)
            recent: list[float] = []
            while not recent or (spent < until and not interrupts):
                recent.append(trainer.step(spent / budget))
                spent = clock() - started
            save()
            losses.append(statistics.fmean(recent))
            session.summary |= {"minutes": spent / 60, "steps": trainer.steps, "losses": losses}
            _say(f"{spent:.0f}/{budget:.0f} s, {trainer.steps} steps, loss {losses[-1]:.3f}")
    session.is_complete = spent >= budget


def _score(network: AttentionUNet, examples: list[Example], device: Device) -> float | None:
    if not examples:
        return None
    segment = Segmenter(network, device=device)
    return sum((match_objects(truth, segment(image)) for image, truth in examples), Matches()).f1


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
