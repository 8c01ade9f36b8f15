"""The calcium nodes carry on from the snapshots that a recording of version 1 holds.

The sample was written by the release, 6d0f39e, and must not be made again. For each node it has a
log with one `Restored` entry, taken after 140 frames of `VirtualTissue(40, 4, 10, 7, seed=1)`. It
also has the next 40 frames, and what the release made of them.
"""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

from ranvier.operators.calcium import Demix, ExtractActivity, InferSpikes, LearnCells, Register
from ranvier.pipeline import Frame
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.recording import Recording, events, version1
from ranvier.pipeline.testing import drive


@pytest.mark.parametrize("is_joined", [False, True])
def test_the_nodes_resume_with_the_same_cells_and_nearly_the_same_values(is_joined, tmp_path):
    sample = dict(np.load(Path(__file__).with_name("version_1_snapshots.npz")))
    recording = Recording(ROOT / "tests/samples/v1/recording")
    if is_joined:
        nodes = {"extract": ExtractActivity(10, 7, piecewise=True)}
    else:
        nodes = {"motion": Register(7), "demix": Demix(10), "spikes": InferSpikes(10)}
    with ExitStack() as stack:
        drivers = {
            name: stack.enter_context(drive(node))
            for name, node in (nodes | {"learner": LearnCells(7)}).items()
        }
        for name, driver in drivers.items():
            sample[name].tofile(tmp_path / name)
            (event,) = events.read_log(tmp_path / name)
            driver.node.restore(recording._open(version1.upgrade_event(event).state))
        first, demix, last, learner = (
            drivers.get(name) or drivers["extract"]
            for name in ("motion", "demix", "spikes", "learner")
        )
        links = [(demix, "bins", learner), (learner, "footprints", demix)]
        if not is_joined:
            links = [(first, "registered", demix), (demix, "traces", last), *links]
        for index, pixels in enumerate(sample["frames"], 140):
            first.feed(frames=Frame(pixels, index))
            for source, port, target in links:
                for value in source.take(port):
                    target.feed(**{port: value})
            if index == 160:  # what was resumed can be saved and resumed in turn
                for driver in drivers.values():
                    driver.node.restore(pack(driver.node.snapshot()).frozen().unpack())
        activity, cells = last.take("activity"), learner.take("cells")[-1]
    assert cells.ids.tolist() == sample["ids"].tolist()
    np.testing.assert_allclose(cells.centres, sample["centres"], atol=0.5)
    np.testing.assert_allclose([each.shift for each in activity], sample["shifts"], atol=0.2)
    dff = np.array([each.dff[:4] for each in activity])
    assert sample["dff"].max() > 0.3 and np.abs(dff - sample["dff"]).mean() < 0.03
