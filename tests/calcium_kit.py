"""Small virtual movies with their truth, and ways to compare results with it."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ranvier.operators.calcium import (
    Demix,
    InferSpikes,
    LearnCells,
    MotionCorrector,
    OnlineNMF,
    Register,
)
from ranvier.pipeline import Activity, Frame
from ranvier.pipeline.testing import drive
from ranvier.sources import VirtualTissue

FPS = 15


class Film(NamedTuple):
    frames: np.ndarray
    centres: np.ndarray
    calcium: np.ndarray
    spikes: np.ndarray
    shifts: np.ndarray


@functools.cache
def film(frames=400, size=96, cells=12, diameter=12, seed=1, **extras):
    tissue = VirtualTissue(size, cells, FPS, diameter, seed=seed, **extras)
    pixels, states = zip(*[(tissue.next_frame(), tissue.state) for _ in range(frames)], strict=True)
    calcium, spikes = (
        np.transpose([getattr(s, name) for s in states]) for name in ("calcium", "spikes")
    )
    shifts = np.array([state.shift for state in states])
    # The first frame is the template, so cells are found where they lay then.
    return Film(np.array(pixels), tissue.centres + shifts[0], calcium, spikes, shifts - shifts[0])


def factorise(frames, diameter=12, register=None, **options):
    """The final cells, and every id's trace with NaN before it was found."""
    register = register or MotionCorrector(diameter)
    nmf = OnlineNMF(FPS, diameter, **options)
    columns = [nmf(register(pixels, index)).values for index, pixels in enumerate(frames)]
    traces = np.full((len(columns[-1]), len(columns)), np.nan, np.float32)
    for frame, values in enumerate(columns):
        traces[: len(values), frame] = values
    return nmf.cells, traces


def nearest(true_centres, found_centres, within=3):
    """For each true cell, the row of the found one. Fails unless they pair off one to one."""
    distances = cdist(true_centres, found_centres)
    assert distances.shape[0] == distances.shape[1], f"found {distances.shape[1]} cells"
    assert distances.min(1).max() < within
    return distances.argmin(1)


def correlations(true, found):
    known = np.isfinite(found)
    return np.array(
        [np.corrcoef(t[k], f[k])[0, 1] for t, f, k in zip(true, found, known, strict=True)]
    )


def activity(index, ids):
    values = np.full(ids, index, np.float32)
    signals = values, values / 10, values + 100, values + 200
    return Activity(2 * index, *signals, 2, np.zeros((ids, 2)), (index, -1.0), 0.5, index == 3)


@functools.cache
def node_inputs():
    """What each node gets in a short run."""
    fed = {name: [] for name in ("motion", "demix", "learner", "spikes", "trigger")}
    with (
        drive(Register()) as motion,
        drive(Demix(FPS)) as demix,
        drive(LearnCells()) as learner,
        drive(InferSpikes(FPS)) as spikes,
    ):

        def feed(name, driver, port, values):
            for value in values:
                fed[name].append({port: value})
                driver.feed(**{port: value})

        for index, pixels in enumerate(film().frames[:240]):
            feed("motion", motion, "frames", [Frame(pixels * (index != 200), index)])
            feed("demix", demix, "footprints", learner.take("footprints"))
            feed("demix", demix, "registered", motion.take("registered"))
            feed("learner", learner, "bins", demix.take("bins"))
            feed("spikes", spikes, "traces", demix.take("traces"))
            fed["trigger"] += [{"activity": value} for value in spikes.take("activity")]
    frames = iter(fed["motion"])
    fed["extract"] = [step if "footprints" in step else next(frames) for step in fed["demix"]]
    return fed
