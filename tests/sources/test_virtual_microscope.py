import numpy as np
import pytest

from ranvier.pipeline import InputError, Stimulus
from ranvier.pipeline.testing import check_node, drive
from ranvier.sources import VirtualMicroscope, VirtualTissue


def test_conformance():
    steps = [{}] * 8 + [{"stimuli": Stimulus()}] + [{}] * 9
    check_node(VirtualMicroscope(size=64, cells=5), steps, ignore=["deliveries"])


def test_a_stimulus_brightens_only_the_cell_that_it_hits():
    left_alone, stimulated = VirtualTissue(96, 6), VirtualTissue(96, 6)
    assert stimulated.stimulate([stimulated.centres[4] + 2, (0, 0)]) == (4,)
    change = stimulated.next_frame().astype(float) - left_alone.next_frame()
    rises = [change[y - 4 : y + 5, x - 4 : x + 5].mean() for y, x in np.int64(stimulated.centres)]
    assert np.flatnonzero(np.array(rises) > 80).tolist() == [4]


def test_it_reports_deliveries_and_ends_on_time():
    with drive(VirtualMicroscope(size=64, cells=3, fps=10, seconds=0.5)) as driver:
        driver.tick(2)
        driver.feed(stimuli=Stimulus())
        driver.tick(9)
        [delivery] = driver.take("deliveries")
        assert (delivery.frame, delivery.cells) == (2, (0, 1, 2))
        assert [frame.index for frame in driver.take("frames")] == [0, 1, 2, 3, 4]


def test_too_many_cells_are_refused():
    with pytest.raises(InputError, match="do not fit"):
        VirtualTissue(64, 100)
