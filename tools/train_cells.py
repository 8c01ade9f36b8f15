"""Train the classifier of cell bodies on simulated tissue: python tools/train_cells.py

The learner runs on simulated bins, and every component that it would judge becomes a sample. In
the first round it accepts none. In the second it follows the first round's network, so that the
samples are those that the product will meet. No real movie is used.
"""

import argparse
import itertools
import multiprocessing
from functools import partial
from pathlib import Path

import numpy as np
import one_photon_tissue
import torch
import two_photon_tissue
from scipy.spatial.distance import cdist
from torch import nn
from two_photon_tissue import Preparation

from ranvier.operators.calcium.kernels.classifier_kernels import PICTURES, TAPS
from ranvier.operators.calcium.nmf import classifier
from ranvier.operators.calcium.nmf.demixer import ROUND, STARTUP_BINS, frames_per_bin
from ranvier.operators.calcium.nmf.learner import Learner

WEIGHTS = Path(__file__).parents[1] / "operators" / "calcium" / "weights" / "cells.npz"
CHANNELS = (len(PICTURES), 24, 32, 32)
HIDDEN = 64
KEPT = 700  # samples of one movie at most, so that long ones do not outweigh the rest


def preparation(seed):
    """Every fifth is one-photon, and of the others every tenth is long."""
    if seed % 5 != 4:
        shape = (1200, 6.0) if seed % 25 in (0, 13) else (150, 8.0)
        return two_photon_tissue.prepare(seed, *shape), False
    drawn = one_photon_tissue.draw_settings(seed)
    size, frames = round(7 * drawn.diameter), 2
    fps = frames / (0.65 * drawn.decay)  # few frames to a bin are quicker to simulate
    photons = drawn.photons * frames_per_bin(drawn.fps, drawn.decay) / frames
    tissue = one_photon_tissue.varied(
        seed, size=size, frames=240 * frames, fps=fps, motion=0, photons=photons
    )
    bins = tissue.movie.reshape(-1, frames, size, size).mean(1, dtype=np.float32)
    traces = tissue.traces.reshape(len(tissue.traces), -1, frames).mean(2)
    stated = drawn.diameter * np.random.default_rng(seed).lognormal(0, 0.1)
    return Preparation(bins, stated, tissue.footprints, traces), True


class Truth:
    """Tells which components are a preparation's cells."""

    def __init__(self, tissue):
        self.tissue, shapes = tissue, tissue.footprints
        self.norms = np.sqrt((shapes**2).sum((1, 2)))
        places = np.tensordot(shapes, np.indices(shapes.shape[1:]), ((1, 2), (1, 2)))
        self.centres = places / shapes.sum((1, 2))[:, None]
        self.followed = set()
        # Motion takes a cell that is half out of view to where its trace means nothing.
        margins = np.minimum(self.centres, np.array(shapes.shape[1:]) - 1 - self.centres).min(1)
        self.centres[margins + 0.5 < 0.27 * tissue.diameter] = np.inf

    def cell_of(self, component, now):
        """The cell that it lies on and whose activity it has shown, and the shapes' cosine."""
        distances = np.hypot(*(self.centres - component.centre).T)
        if distances.min() > 0.35 * self.tissue.diameter:
            return None
        under = self.tissue.footprints[:, *component.window()]
        cosines = (under * component.patch).sum((1, 2)) / (self.norms * component.norm)
        cell = int(cosines.argmax())
        if cosines[cell] < 0.75 or distances[cell] > 0.35 * self.tissue.diameter:
            return None
        bins = np.arange(max(now - len(component.trace), 0), now)
        true, found = self.tissue.traces[cell, bins], component.trace[bins % len(component.trace)]
        true, found = true - true.mean(), found - found.mean()
        if true @ found > 0.5 * np.sqrt((true @ true) * (found @ found)):
            self.followed.add((component, cell))
        return (cell, cosines[cell]) if (component, cell) in self.followed else None

    def labels(self, chosen, components, now):
        matches = {c: self.cell_of(c, now) for c in chosen}
        near = [c.centre for c, match in matches.items() if match]
        apart = cdist([c.centre for c in components], np.reshape(near, (-1, 2)))
        for c, is_near in zip(components, (apart < 0.7 * self.tissue.diameter).any(1), strict=True):
            if is_near and c not in matches:
                matches[c] = self.cell_of(c, now)
        best = dict(sorted(filter(None, matches.values()), key=lambda match: match[1]))
        return [bool(matches[c]) and matches[c][1] == best[matches[c][0]] for c in chosen]


def watch(seed, weights):
    """One preparation's samples: pictures, facts and labels."""
    (tissue, one_photon), samples = preparation(seed), []
    truth, rng = Truth(tissue), np.random.default_rng(seed)

    class Watched(Learner):
        def _odds(self, chosen, description):
            labels = truth.labels(chosen, self.selection.components, self.bins)
            samples.append((description.pictures.astype(np.float16), description.facts, labels))
            if weights is None:
                return np.full(len(chosen), -9.0)
            return classifier.log_odds(description, weights)

    first = tissue.bins[:STARTUP_BINS]
    learner = Watched.start(first.copy(), tissue.diameter, [], True, one_photon)
    learner.ring = learner.ring[: rng.choice([24, 100, 240, 240])]  # as large frames have
    learner.learn(list(first))
    for start in range(STARTUP_BINS, len(tissue.bins), ROUND):
        learner.learn(list(tissue.bins[start : start + ROUND]))
    if not samples:
        return None
    parts = [np.concatenate(part) for part in zip(*samples, strict=True)]
    kept = rng.permutation(len(parts[0]))[:KEPT]
    return [part[kept] for part in parts]


def collect(seeds, weights=None):
    with multiprocessing.get_context("spawn").Pool() as pool:
        movies = [each for each in pool.imap(partial(watch, weights=weights), seeds) if each]
    return [np.concatenate(part) for part in zip(*movies, strict=True)]


class Network(nn.Module):
    def __init__(self, facts):
        super().__init__()
        pairs = itertools.pairwise(CHANNELS)
        self.convolutions = nn.ModuleList(nn.Conv2d(*pair, TAPS, 2, 1) for pair in pairs)
        self.hidden, self.last = nn.Linear(4 * CHANNELS[-1] + facts, HIDDEN), nn.Linear(HIDDEN, 1)

    def forward(self, pictures, facts):
        values = pictures.permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            values = convolution(values).relu()
        values = torch.cat([values.permute(0, 2, 3, 1).flatten(1), facts], 1)
        return self.last(self.hidden(values).relu())[:, 0]

    def weights(self):
        """As the product takes them, rounded as they are stored."""
        layers = dict(zip(classifier.CONVOLUTIONS, self.convolutions, strict=True))
        weights = {}
        for name, layer in (layers | {"hidden": self.hidden, "last": self.last}).items():
            weight = layer.weight.permute(0, 2, 3, 1) if name in layers else layer.weight
            parts = weight.flatten(1), layer.bias
            weights[name] = tuple(part.detach().half().float().numpy() for part in parts)
        return weights


def train(samples, steps):
    torch.manual_seed(0)
    pictures, facts, labels = map(torch.from_numpy, samples)
    network = Network(facts.shape[1])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 4e-3, total_steps=steps, pct_start=0.1
    )
    for step in range(steps):
        rows = torch.randint(len(labels), (256,))
        seen = pictures[rows].flip([axis for axis in (1, 2) if step & axis]).float()
        odds = network(seen.transpose(1, 2).contiguous() if step & 4 else seen, facts[rows])
        loss = nn.functional.binary_cross_entropy_with_logits(odds, labels[rows].float())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return network.weights()


def save(weights):
    arrays = {name: weight for name, (weight, _) in weights.items()}
    arrays |= {f"{name}_bias": bias for name, (_, bias) in weights.items()}
    np.savez(WEIGHTS, **{name: each.astype(np.float16) for name, each in arrays.items()})


def assess(samples, weights):
    """Through the product's own kernels."""
    pictures, facts, labels = samples
    parts = (np.s_[n : n + 500] for n in range(0, len(labels), 500))
    described = (classifier.Description(np.float32(pictures[at]), facts[at]) for at in parts)
    odds = np.concatenate([classifier.log_odds(each, weights) for each in described])
    loss = np.logaddexp(0, np.where(labels, -odds, odds)).mean()
    hits = (labels & (odds > 0)).sum()
    return (
        f"{len(labels)} held-out samples, {labels.mean():.0%} of them cells: loss {loss:.4f}, "
        f"precision {hits / (odds > 0).sum():.3f}, recall {hits / labels.sum():.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--movies", type=int, default=2400)
    parser.add_argument("--steps", type=int, default=30000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    few = options.movies // 6
    early = collect(range(few))
    late = collect(range(few, options.movies), train(early, options.steps // 10))
    final = train([np.concatenate(pair) for pair in zip(early, late, strict=True)], options.steps)
    save(final)
    print(assess(collect(range(50_000, 50_100), final), final))
