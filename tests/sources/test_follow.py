import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from movie_kit import image, labels, stack, write_pages

from ranvier.pipeline import InputError
from ranvier.pipeline.testing import drive
from ranvier.sources import Movie, MovieWarning, read_frames

WRITER = Path(__file__).with_name("movie_writer.py")
COUNT = 30


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("growing", "a.tif"),
        ("compressed", "a.tif"),
        ("imagej", "a.tif"),
        ("preallocated", "a.tif"),
        ("rolling", "a_8.tif"),
        ("rolling", ""),
        ("folder", ""),
        ("overtaking", ""),
        ("timestamped", ""),
        ("channels", ""),
        ("micromanager", ""),
        ("ndtiff", ""),
    ],
)
def test_no_frame_is_torn_repeated_or_skipped(tmp_path, kind, name):
    folder = tmp_path / "scan"
    folder.mkdir()
    with subprocess.Popen([sys.executable, WRITER, kind, folder]) as writer:
        frames = read_frames(folder / name, follow=True, idle=20)
        for number in range(COUNT):
            frame = next(frames)
            assert frame.index == number
            assert np.array_equal(frame.pixels, image(number + 1, frame.pixels.shape))
        frames.close()
    assert writer.returncode == 0


def poll(driver, ticks=40):
    driver.tick(ticks)
    return [int(frame.pixels[0, 0]) for frame in driver.take("frames")]


def test_a_frame_comes_as_soon_as_it_is_whole_and_the_end_after_idle(tmp_path):
    path = tmp_path / "a.tif"
    with drive(Movie(path, follow=True, idle=0.5)) as driver:
        assert poll(driver) == []
        with path.open("wb") as file, tifffile.TiffWriter(file) as tiff:
            for label in (1, 2):
                tiff.write(image(label), contiguous=False, metadata=None)
                file.flush()
                assert poll(driver) == [label]
        time.sleep(0.5)
        assert poll(driver) == [] and driver.ended


def test_a_slow_reader_is_not_taken_for_an_idle_writer(tmp_path):
    path = tmp_path / "a.tif"
    write_pages(path, stack(1))
    frames = read_frames(path, follow=True, idle=0.05)
    next(frames)
    time.sleep(0.1)
    tifffile.imwrite(path, image(2), append=True, metadata=None)
    assert [frame.index for frame in frames] == [1]


def test_a_dark_last_frame_is_delivered_at_the_end(tmp_path):
    write_pages(tmp_path / "a.tif", [image(1), 0 * image(1)])
    assert len(list(read_frames(tmp_path / "a.tif", follow=True, idle=0.05))) == 2


def test_a_writer_that_dies_in_mid_frame_is_reported(tmp_path):
    path = tmp_path / "a.tif"
    write_pages(path, stack(3))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.warns(MovieWarning, match="truncated after 2"):
        assert labels(path, follow=True, idle=0.05) == [1, 2]


def test_a_file_does_not_run_on_into_an_earlier_recording(tmp_path):
    write_pages(tmp_path / "mouse1.tif", stack(2))
    write_pages(tmp_path / "mouse2.tif", stack(3))
    assert labels(tmp_path / "mouse1.tif", follow=True, idle=0.05) == [1, 2]


def test_what_cannot_be_followed(tmp_path):
    np.save(tmp_path / "a.npy", stack(2))
    with pytest.raises(InputError, match="cannot be followed"):
        labels(tmp_path / "a.npy", follow=True)
    with pytest.raises(InputError, match="no such file or folder"):
        labels(tmp_path / "typo" / "a.tif", follow=True)
    write_pages(tmp_path / "a.tif", stack(3))
    frames = read_frames(tmp_path / "a.tif", follow=True)
    next(frames), next(frames)
    (tmp_path / "a.tif").write_bytes(b"")
    with pytest.raises(InputError, match="overwritten"):
        next(frames)


def test_an_idle_time_that_would_end_it_at_once_is_refused():
    with pytest.raises(InputError, match="idle must be a positive number of seconds, not 0"):
        Movie("a.tif", follow=True, idle=0)
    with pytest.raises(InputError, match="not -1"):
        next(read_frames("a.tif", follow=True, idle=-1))
