"""No frame of a movie is stamped later than it can have been taken."""

import contextlib
import os
import shutil
import time

import pytest
import tifffile
from graph_kit import until
from movie_kit import append_ndtiff, image, stack, write_image_stack, write_pages

from ranvier.pipeline import Graph, Latest, Map, launch
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.model.file_sources import UNKNOWN_AGE
from ranvier.pipeline.testing import drive
from ranvier.sinks import Actuator
from ranvier.sources import Movie, MovieWarning, Pictures, movie


class Stamped(Movie):
    """Keeps each frame's stamp, by index."""

    def setup(self):
        self.times, self.rates = {}, {}
        super().setup()

    def _send(self, frame, stamp):
        self.times[frame.index], self.rates[frame.index] = stamp.time, frame.fps
        super()._send(frame, stamp)


def take(driver, index):
    until(lambda: driver.tick(1 + index // 5) or index in driver.node.times)
    return driver.node.times


def quiet(driver, seconds=0.03):
    """Let it see that nothing comes. Returns a time before its last look."""
    time.sleep(seconds)
    before = now()
    driver.tick(2)
    time.sleep(0.02)  # a file's time is coarse
    return before - 0.02


def is_undated(stamp):
    return stamp <= now() - UNKNOWN_AGE


@contextlib.contextmanager
def appending(path, fps=None):
    """Gives a function that appends frames, with ScanImage's timestamps if there is a rate."""
    with path.open("wb") as file, tifffile.TiffWriter(file) as tiff:

        def append(*numbers, pixels=None):
            for n in numbers:
                header = f"SI.hChannels.channelSave = 1\nSI.hRoiManager.scanFrameRate = {fps}"
                text = f"frameNumbers = {n + 1}\nframeTimestamps_sec = {n / (fps or 1)}"
                tags = {"software": header, "description": text} if fps else {}
                tiff.write(image(n + 1) if pixels is None else pixels, metadata=None, **tags)
            file.flush()

        yield append


@pytest.mark.parametrize("count", [1, 5, 1100])
def test_what_was_there_is_old_and_what_is_appended_is_fresh(tmp_path, count):
    with appending(tmp_path / "a.tif") as append:
        append(*range(count))
        with (
            pytest.warns(MovieWarning, match="before following began"),
            drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        ):
            assert all(map(is_undated, take(driver, count - 1).values()))
            before = quiet(driver)
            written = now()
            append(count)
            assert before <= take(driver, count)[count] <= written


@pytest.mark.parametrize("bring", [shutil.copy, shutil.copy2, shutil.move])
def test_a_file_that_is_brought_in_is_old(tmp_path, bring):
    (folder := tmp_path / "scan").mkdir()
    write_pages(tmp_path / "draft", stack(3))
    with drive(Stamped(folder, fps=0.01, follow=True)) as driver:
        before = quiet(driver)
        write_pages(folder / "a_1.tif", stack(1))
        assert before <= take(driver, 0)[0]
        quiet(driver)
        bring(tmp_path / "draft", folder / "a_2.tif")
        with pytest.warns(MovieWarning, match="as a copy does"):
            times = take(driver, 3)
        assert all(is_undated(times[n]) for n in (1, 2, 3))


def test_a_stack_that_is_slow_to_copy_is_old_from_first_to_last(tmp_path):
    tifffile.imwrite(tmp_path / "draft", stack(5, shape=(32, 32)))
    content = (tmp_path / "draft").read_bytes()
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        (tmp_path / "a.tif").open("wb", buffering=0) as file,
        pytest.warns(MovieWarning, match="as a copy does"),
    ):
        file.write(content[:9000])
        take(driver, 0)
        quiet(driver, 0.1)
        file.write(content[9000:])
        assert all(map(is_undated, take(driver, 4).values()))


def test_a_single_frame_that_is_moved_in_is_as_old_as_its_file(tmp_path):
    write_pages(tmp_path / "draft", stack(1))
    os.utime(tmp_path / "draft", (time.time() - 3600,) * 2)
    with drive(Stamped(tmp_path, follow=True)) as driver:
        quiet(driver)
        (tmp_path / "draft").rename(tmp_path / "a_1.tif")
        assert take(driver, 0)[0] <= now() - 3599


def test_a_copy_that_trickles_in_faster_than_its_rate_is_old(tmp_path):
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        appending(tmp_path / "a.tif", fps=0.001) as append,
        pytest.warns(MovieWarning, match="as a copy does"),
    ):
        for n in range(4):
            quiet(driver, 0)
            append(n)
            times = take(driver, n)
    assert all(is_undated(times[n]) for n in (1, 2, 3))


@pytest.mark.filterwarnings("ignore:.*By its own timestamp")  # on a loaded machine
@pytest.mark.parametrize("fps", [None, 20])
def test_frames_that_the_writer_held_back_are_as_old_as_that(tmp_path, fps):
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        appending(tmp_path / "a.tif", fps) as append,
    ):
        append(0)
        take(driver, 0)
        quiet(driver, 0.2)
        append(1, 2, 3, 4)
        flushed = now()
        times = take(driver, 4)
    assert times[0] <= times[1] <= flushed - 0.15
    assert times[3] <= flushed - 0.05 and times[1] < times[4]


def test_a_frame_that_its_own_clock_shows_to_be_late_is_old(tmp_path, monkeypatch):
    monkeypatch.setattr("ranvier.sources.formats.ages._LATE", 0.1)
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        appending(tmp_path / "a.tif", fps=100) as append,
    ):
        append(0)
        take(driver, 0)
        first = now()
        quiet(driver, 0.2)
        append(1)
        with pytest.warns(MovieWarning, match="own timestamp"):
            assert take(driver, 1)[1] <= first + 0.011


def test_a_frame_that_came_during_a_stall_is_as_old_as_the_stall(tmp_path):
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        appending(tmp_path / "a.tif") as append,
    ):
        append(0)
        take(driver, 0)
        stalled = now()
        time.sleep(0.05)
        append(1)
        assert take(driver, 1)[1] <= stalled


def test_a_restart_reads_on_into_later_files_and_takes_them_for_old(tmp_path):
    node = Stamped(tmp_path / "a_1.tif", follow=True)
    with drive(node) as driver:
        write_pages(tmp_path / "a_1.tif", stack(1))
        take(driver, 0)
        state = driver.node.snapshot()
        quiet(driver)
    write_pages(tmp_path / "a_2.tif", stack(1))
    with pytest.warns(MovieWarning, match="before following"), drive(node) as driver:
        driver.node.restore(state)
        times = take(driver, 1)
    assert [*times] == [1] and is_undated(times[1])


def test_a_dark_last_frame_comes_without_an_end_and_keeps_its_age(tmp_path, monkeypatch):
    monkeypatch.setattr("ranvier.sources.formats.tiff.SETTLING", 0.1)
    with (
        drive(Stamped(tmp_path / "a.tif", follow=True)) as driver,
        appending(tmp_path / "a.tif") as append,
    ):
        append(0)
        take(driver, 0)
        written = now()
        append(1, pixels=0 * image(1))
        assert take(driver, 1)[1] <= written and not driver.ended


def test_a_live_stack_waits_for_its_timestamps_to_give_the_rate(tmp_path):
    path, draft = tmp_path / "a_MMStack.ome.tif", tmp_path / "draft"
    pages = [({"FrameIndex": n, "ElapsedTime-ms": 50 * n}, n + 1) for n in range(3)]
    with drive(Stamped(path, follow=True)) as driver, pytest.warns(MovieWarning) as warned:
        before = quiet(driver)
        for count in 1, 2, 3:
            assert not driver.node.times
            write_image_stack(draft, {"Interval_ms": 1}, pages[:count])
            draft.replace(path)
            quiet(driver)
        assert min(take(driver, 2).values()) >= before
    assert [*driver.node.rates.values()] == pytest.approx([20] * 3)
    assert "timestamps say 20" in str(warned[0].message)


@pytest.mark.filterwarnings("ignore:.*count as a day old")
@pytest.mark.parametrize("kind", ["files", "one time point"])
def test_a_stop_first_reads_what_is_on_disk(tmp_path, kind):
    with drive(Movie(tmp_path, follow=True)) as driver:
        if kind == "files":
            for n in 1, 2, 3:
                write_pages(tmp_path / f"a_{n}.tif", stack(2))
        else:
            append_ndtiff(tmp_path, {"time": 0}, 1)
        driver.finish()
        assert len(driver.take("frames")) == (6 if kind == "files" else 1)


def test_a_stop_says_how_much_it_left(tmp_path, monkeypatch):
    monkeypatch.setattr(movie, "_READ_AT_STOP", 1)
    monkeypatch.setattr("ranvier.sources.formats.follower._MOST_FRAMES", 2)
    with pytest.warns(MovieWarning) as warned, drive(Movie(tmp_path, follow=True)) as driver:
        write_pages(tmp_path / "a.tif", stack(9))
    assert len(driver.take("frames")) == 2
    assert "stopped with 7 frames" in str(warned[-1].message)


def test_a_file_that_comes_under_another_name_is_told(tmp_path):
    with drive(Stamped(tmp_path, follow=True)) as driver:
        write_pages(tmp_path / "a_1.tif", stack(1))
        take(driver, 0)
        write_pages(tmp_path / "a_2_redo.tif", stack(1))
        with pytest.warns(MovieWarning, match="Left out.*a_2_redo"):
            driver.finish()


def test_a_layout_that_is_stated_only_on_closing_is_told(tmp_path):
    path = tmp_path / "a.ome.tif"
    with (
        pytest.warns(MovieWarning) as warned,
        drive(Stamped(path, follow=True)) as driver,
        path.open("wb") as file,
        tifffile.TiffWriter(file, ome=True) as tiff,
    ):
        tiff.write(stack(3, 2), metadata={"axes": "TCYX"})
        file.flush()
        take(driver, 0)
    told = " ".join(str(warning.message) for warning in warned)
    assert "no OME-XML yet" in told and "now has 2 channel(s)" in told


def test_prairie_volumes_are_followed_by_the_start_of_their_xml(tmp_path):
    (tmp_path / "T.xml").write_text('<PVScan><Sequence type="TSeries ZSeries Element" cycle="1">')
    with drive(Movie(tmp_path, plane=1, follow=True)) as driver:
        for label, (t, z) in enumerate([(1, 1), (1, 2), (2, 1), (2, 2)], 1):
            write_pages(tmp_path / f"T_Cycle{t:05}_Ch1_{z:06}.ome.tif", [image(label)])
            quiet(driver)
    assert [frame.pixels[0, 0] for frame in driver.take("frames")] == [2, 4]


class Lamp(Actuator):
    def apply(self, command):
        pass

    def make_safe(self):
        pass


def results_of(source, folder, **options):
    graph = Graph()
    lamp = Lamp(deadline=600, max_rate=1e9, log=folder / "log.csv", **options)
    graph.chain(source, index := Map(lambda frame: frame.index + 1))
    graph.connect(index.out, graph.add("lamp", lamp).commands, Latest(8))
    graph.tap(lamp.outcomes)
    with launch(graph, engine="inline") as run:
        run.wait()
    return {o.result for o in run.tap(lamp.outcomes)} - {"safe"}, run.stats().notices


@pytest.mark.filterwarnings("ignore::ranvier.pipeline.Notice")
@pytest.mark.parametrize("kind", [Movie, Pictures])
def test_a_finished_file_fires_a_device_only_if_it_is_paced(tmp_path, kind):
    write_pages(path := tmp_path / "a.tif", stack(3))
    for name in "abc":
        (tmp_path / name).mkdir()
    results, notices = results_of(kind(path), tmp_path / "a")
    assert results == {"refused"} and any("too old to fire 'lamp'" in n.text for n in notices)
    results, notices = results_of(kind(path), tmp_path / "b", dry_run=True)
    assert results == {"dry run"} and not notices
    paced = kind(path, fps=100, **({"pace": True} if kind is Movie else {}))
    assert results_of(paced, tmp_path / "c")[0] == {"sent"}


def test_frames_that_came_while_the_caller_waited_count_from_its_last_look(tmp_path):
    source, before = Stamped(tmp_path / "a_1.tif", follow=True), now()
    movie.follow_since(source, time.time())
    time.sleep(0.2)
    written = now()
    write_pages(tmp_path / "a_1.tif", stack(3))
    write_pages(tmp_path / "a_2.tif", stack(3))
    with drive(source) as driver:
        times = take(driver, 5)
    assert len(times) == 6 and all(before - 0.01 < each < written for each in times.values())
