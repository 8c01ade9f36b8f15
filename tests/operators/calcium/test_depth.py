"""Drift in depth raises a notice, and what else changes a view does not."""

import numpy as np
import pytest
from volume_kit import Volume

from ranvier.operators.calcium import MotionCorrector
from ranvier.pipeline import Notice

FRAMES = 1090
RAMP = np.clip((np.arange(FRAMES) - 500) / 300, 0, 1)


def watch(frames):
    correct = MotionCorrector()
    confidence = [correct(pixels, index).confidence for index, pixels in enumerate(frames)]
    return correct._depth.likeness, np.median(confidence[-100:])


@pytest.mark.parametrize("photons", [8, 1])
def test_drift_by_two_thirds_of_a_cell_raises_one_notice(photons):
    with pytest.warns(Notice, match=r"By frame 108\d, .* drifted in depth") as told:
        likeness, confidence = watch(Volume().frames(FRAMES, 8 * RAMP, photons))
    assert len(told) == 1 and likeness < 0.6 and confidence > 0.8


@pytest.mark.parametrize(
    "change",
    [
        {"photons": 8 * 0.25**RAMP, "drift": 10 * RAMP},
        {"rate": 0.003 + 0.1 * RAMP},
        {"photons": 0.3},
    ],
)
def test_bleaching_drift_in_the_plane_activity_and_dim_light_do_not(change):
    assert 0.85 < watch(Volume().frames(FRAMES, **change))[0] != 1
