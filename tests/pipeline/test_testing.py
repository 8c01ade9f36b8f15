"""The conformance check catches each fault that it names."""

import random

import numpy as np
import pytest
from graph_kit import Relay

from ranvier.pipeline import Histogram, Items, Map
from ranvier.pipeline.testing import check_node, drive

STEPS = [{"inp": np.full(10_000, n)} for n in range(20)]


class Unseeded(Relay):
    def relay(self, message):
        self.out.send(random.random())


class Leaky(Relay):
    def setup(self):
        self.kept = []

    def relay(self, message):
        self.kept.append(message)
        self.out.send(1)


class Forgetful(Leaky):
    def relay(self, message):
        self.kept.append(1)
        self.out.send(len(self.kept))

    def snapshot(self):
        return self.kept


@pytest.mark.parametrize(
    ("node", "error", "words"),
    [
        (Unseeded(), AssertionError, "seeded"),
        (Leaky(), AssertionError, "grew"),
        (Forgetful(), AssertionError, "restore"),
        (Map(lambda array: None), AssertionError, "send nothing"),
        (Map(lambda array: array.fill(0)), ValueError, "read-only"),
    ],
)
def test_faults_are_caught(node, error, words):
    with pytest.raises(error, match=words):
        check_node(node, STEPS)


def test_a_driver_ticks_a_source_to_its_end():
    with drive(Items("abc")) as driver:
        driver.tick(2)
        assert (driver.take("out"), driver.ended) == (["a", "b"], False)
        driver.tick(5)
        assert (driver.take("out"), driver.ended) == (["c"], True)


def test_a_histogram_gives_percentiles_within_a_percent():
    times = np.random.default_rng(0).lognormal(-7, 1, 20_000)
    histogram = Histogram()
    assert np.isnan(histogram.percentile(50))
    for seconds in times:
        histogram.add(seconds)
    for percent in (1, 50, 99, 100):
        assert histogram.percentile(percent) == pytest.approx(np.percentile(times, percent), 0.01)
    assert sum(count for _, count in histogram.bins()) == 20_000
