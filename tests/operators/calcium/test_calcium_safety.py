"""Time, ids and notices, in whole graphs."""

import dataclasses
import os
import signal
import time

import numpy as np
import pytest

from ranvier.operators.calcium import (
    Demix,
    ExtractActivity,
    InferSpikes,
    LearnCells,
    Register,
    Trigger,
)
from ranvier.pipeline import (
    Activity,
    Frame,
    Graph,
    InputError,
    Items,
    Latest,
    Node,
    Notice,
    Output,
    Queue,
    every,
    launch,
    on,
)
from ranvier.pipeline.recording import replay
from ranvier.pipeline.testing import drive
from ranvier.sinks import CalciumResults, read_results

FPS = 5
PLACES = np.array([(12, 12), (12, 36), (36, 24)])


def movie(length=150):
    """Cell 0 fires throughout, cell 1 only once, and cell 2 only after that."""
    y, x = np.mgrid[:48, :48]
    shapes = np.array([1 / (1 + np.exp(2 * (np.hypot(y - a, x - b) - 4))) for a, b in PLACES])
    rest = 40 + 20 * shapes.sum(0) + 10 * np.sin(y / 3) * np.cos(x / 4)
    random, calcium = np.random.default_rng(0), np.zeros(3)
    for n in range(length):
        calcium = 0.67 * calcium + 2 * np.array([n % 10 == 4, n == 50, n > 80 and n % 10 == 0])
        yield random.poisson(rest + np.tensordot(60 * calcium, shapes, 1)).astype(np.uint16)


def analysis(frames, extract, learner, out, **placement):
    graph = Graph()
    graph.connect(
        graph.add("movie", Items(frames)).out, graph.add("x", extract, **placement).frames
    )
    graph.connect(extract.bins, graph.add("learner", learner, restarts=5).bins)
    graph.feedback(learner.footprints, extract.footprints, Queue())
    results = graph.add("results", CalciumResults(out), **placement)
    graph.connect(extract.activity, results.activity)
    graph.connect(learner.cells, results.cells)
    graph.tap(learner.cells)
    return graph


def test_time_and_rate_reach_the_trigger_and_the_store_and_replay(tmp_path):
    taken = [7 + n / FPS + 100 * (n >= 100) for n in range(150)]
    frames = [Frame(pixels, n, taken[n], FPS) for n, pixels in enumerate(movie())]
    extract = ExtractActivity(repeatable=True)
    graph = analysis(frames, extract, LearnCells(8), tmp_path / "out")
    trigger = graph.add("trigger", Trigger(0, refractory=60.0))
    graph.connect(extract.activity, trigger.activity)
    graph.tap(trigger.stimuli)
    with launch(graph, engine="inline", record=tmp_path / "recording") as run:
        run.wait()
    assert len(list(run.tap(trigger.stimuli))) == 2  # before and after the pause
    results = read_results(tmp_path / "out")
    np.testing.assert_allclose(results["times"] + results["time_origin"], taken)
    assert (results["fps"], results["clock"]) == (FPS, "instrument")
    assert results["triggered"].tolist() == [True, False, False]
    outcome = replay(tmp_path / "recording", out=tmp_path / "again")
    assert outcome.compared > 150 and outcome.difference is None
    np.testing.assert_equal(read_results(tmp_path / "again/out"), results)


def test_the_three_nodes_pass_time_and_rate_on():
    with drive(Register()) as motion, drive(Demix()) as demix, drive(InferSpikes()) as spikes:
        for n, pixels in enumerate(movie(4)):
            motion.feed(frames=Frame(pixels, n, 3 + n / FPS, FPS))
            demix.feed(registered=motion.take("registered")[0])
            spikes.feed(traces=demix.take("traces")[0])
        last = spikes.take("activity")[-1]
        assert (last.time, last.clock, last.fps) == (3.6, "instrument", FPS)
        assert len(demix.take("bins")) == 2


def test_a_missing_rate_is_named():
    with pytest.raises(InputError, match="fps is missing"), drive(ExtractActivity()) as driver:
        driver.feed(frames=Frame(next(movie())))
    with pytest.raises(InputError, match="fps is missing"), drive(ExtractActivity()) as driver:
        for n, pixels in enumerate(movie(8)):
            driver.feed(frames=Frame(pixels, n, n / FPS))


def test_a_source_may_work_its_rate_out_in_the_first_frames(tmp_path):
    with drive(ExtractActivity()) as extract, drive(CalciumResults(tmp_path)) as results:
        for n, (pixels, fps) in enumerate(zip(movie(), [None, 1000, *[FPS] * 10], strict=False)):
            extract.feed(frames=Frame(pixels, n, n / FPS, fps))
            results.feed(activity=extract.take("activity")[0])
        assert len(extract.take("bins")) == 5
    assert read_results(tmp_path)["fps"] == FPS


class Unlucky(LearnCells):
    """Fails on its second bin, and then right after it first tells of each of two ids."""

    folder: str = ""

    @on(LearnCells.bins)
    def learn(self, image):
        super().learn(image)
        given = self._algorithm.ids_given
        mark = os.path.join(self.folder, str(given))
        if given in self.fatal and self.stamp.seq > 2 and not os.path.exists(mark):
            open(mark, "w").close()
            self.die()

    fatal = 0, 1, 2

    def die(self):
        raise RuntimeError("bad luck")


class Killed(Unlucky):
    fatal = (2,)

    def die(self):
        time.sleep(0.05)  # for what it has sent to leave
        os.kill(os.getpid(), signal.SIGKILL)


def places_by_id(published):
    places = {}
    for cells in published:
        for cell, centre in zip(cells.ids.tolist(), cells.centres, strict=True):
            places.setdefault(cell, set()).add(int(np.hypot(*(PLACES - centre).T).argmin()))
    return places


@pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")
def test_an_id_stays_with_its_cell_whenever_the_learner_fails(engine, tmp_path):
    kind = Unlucky if engine == "inline" else Killed
    learner = kind(8, exact_snapshots=False, folder=str(tmp_path))
    frames = [Frame(pixels, n) for n, pixels in enumerate(movie())]
    extract = ExtractActivity(FPS, repeatable=True)
    graph = analysis(frames, extract, learner, tmp_path / "out", process="loop")
    with launch(graph, engine=engine) as run:
        run.wait()
    stats = run.stats()
    assert len(stats.nodes["learner"].faults) == len(kind.fatal)
    assert places_by_id(run.tap(learner.cells)) == {0: {0}, 1: {1}, 2: {2}}
    assert any("start-up begins again" in n.text for n in stats.notices) == (kind is Unlucky)


class Shaky(ExtractActivity):
    @on(ExtractActivity.frames)
    def extract(self, frame):
        if frame.index == 45:
            raise RuntimeError("bad luck")
        super().extract(frame)


def test_a_restarted_frame_path_keeps_the_place_of_its_template(tmp_path, monkeypatch):
    monkeypatch.setattr("ranvier.pipeline.runtime.snapshots.PERIOD", 1e4)
    frames = [Frame(np.roll(p, 6 * (n >= 45), 1), n) for n, p in enumerate(movie())]
    learner, graph = LearnCells(8), Graph()
    extract = graph.add("x", Shaky(FPS, repeatable=True), restarts=1)
    graph.connect(graph.add("movie", Items(frames)).out, extract.frames)
    graph.connect(extract.bins, graph.add("learner", learner).bins)
    graph.feedback(learner.footprints, extract.footprints, Queue())
    graph.tap(extract.activity)
    with pytest.warns(Notice, match="bad luck"), launch(graph, engine="inline") as run:
        run.wait()
    last = list(run.tap(extract.activity))[-1]
    assert np.round(last.shift).tolist() == [0, -6] and last.time == 149 / FPS
    assert np.abs(last.centres - PLACES).max() < 2


def test_skipped_bins_and_many_flagged_frames_are_told():
    with pytest.warns(Notice, match="20 of the 20 frames"), drive(ExtractActivity(FPS)) as driver:
        for n in range(25):
            driver.feed(frames=Frame(np.zeros((48, 48)), n))
    graph, learner = Graph(), LearnCells(8)
    burst = graph.add("burst", Burst())
    graph.connect(burst.out, graph.add("learner", learner).bins, Latest())
    with pytest.warns(Notice, match="fell behind"), launch(graph, engine="inline") as run:
        run.wait()


class Burst(Node):
    out = Output()

    @every(0)
    def emit(self):
        for pixels in movie(3):
            self.out.send(np.float32(pixels))
        self.finish()


def feed(driver, seconds, dff, first=0, **fields):
    dff = np.float32(dff)
    places = np.zeros((len(dff), 2), np.float32)
    activity = Activity(0, dff, dff, dff, dff, 0, places, (0.0, 0.0), 1.0, False)
    for second in range(first, first + seconds):
        driver.feed(activity=dataclasses.replace(activity, time=float(second), **fields))


@pytest.mark.parametrize(
    ("patience", "dff", "fields", "text"),
    [
        (30, [], {}, "Cell . has not been found"),
        (10, [0], {}, "Cell 1 has not been found"),
        (1, [0, np.nan], {}, "Cell 1 has been retired and has no trace"),
        (3, [0, 0], {"retired": np.array([1])}, "Cell 1 has been retired or merged"),
        (10, [0, 0], {"flagged": True}, "Every frame is flagged"),
        (30, [9, 0], {}, "stays at or above the threshold"),
    ],
)
def test_a_trigger_tells_what_has_long_kept_it_from_firing(patience, dff, fields, text):
    with drive(Trigger(0, targets=1)) as driver:
        feed(driver, patience, dff, **fields)
        with pytest.warns(Notice, match=text):
            feed(driver, 1, dff, patience, **fields)
        feed(driver, 1, [0, 0], 99)


def test_a_trigger_tells_of_a_signal_that_stays_up_after_a_dip_too_small_to_count():
    with drive(Trigger(0, 0.3)) as driver:
        for second, value in enumerate([0.02, 0.07] * 10 + [0.4, 0.29]):
            feed(driver, 1, [value], second)
        with pytest.warns(Notice, match="stays at or above the threshold"):
            feed(driver, 35, [0.33], 22)
        assert len(driver.take("stimuli")) == 1


@pytest.mark.parametrize(("dff", "fields"), [([9], {}), ([0], {"flagged": True})])
def test_a_pause_between_trials_does_not_count_against_a_trigger(dff, fields):
    with drive(Trigger(0)) as driver:
        for trial in range(3):
            feed(driver, 2, dff, 100 * trial, **fields)


def test_a_missing_cell_is_told_after_a_live_change_and_at_the_end_of_a_short_run():
    with pytest.warns(Notice, match="Cell 7 has not been"), drive(Trigger(0)) as driver:
        feed(driver, 50, [0])
        driver.set(cells=[0, 7])
        feed(driver, 1, [0], 50)


@pytest.mark.parametrize("ids", [{"cells": True}, {"cells": [0, True]}, {"targets": (np.True_,)}])
def test_true_is_no_cell_id(ids):
    with pytest.raises(InputError):
        Trigger(**ids)
