"""Each cell's signal to noise, shape and certainty."""

import numpy as np
import pytest

from ranvier.operators.calcium import ActivityExtractor


def test_a_bright_round_cell_outranks_a_faint_and_a_long_one():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:64, :64]
    places, heights, stretches = [(16, 16), (16, 46), (46, 30)], [60, 12, 60], [1, 1, 1.5]
    bodies = [
        height / (1 + np.exp(2 * (np.hypot(y - row, (x - column) / stretch) - 4.5)))
        for (row, column), height, stretch in zip(places, heights, stretches, strict=True)
    ]
    rest = 60 + 15 * np.sin(y / 3) * np.cos(x / 4)
    extract, calcium = ActivityExtractor(30, cell_diameter=10, offset=0), np.zeros(3)
    for index in range(700):
        calcium = 0.93 * calcium + (index > 150) * (index % 120 == np.array([0, 40, 80]))
        extract(rng.poisson(rest + np.tensordot(calcium, bodies, 1)).astype(np.uint16), index)
    cells = extract.cells
    assert len(cells.ids) == 3
    bright, faint, long = (np.hypot(*(cells.centres - place).T).argmin() for place in places)
    assert cells.snr[bright] / cells.snr[faint] == pytest.approx(5, rel=0.3)
    assert 0.5 < cells.certainty[faint] < cells.certainty[bright] < 1
    assert cells.shape_score[bright] > 0.9
    assert cells.shape_score[long] == pytest.approx(1 / 1.5, abs=0.1)
