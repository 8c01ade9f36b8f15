import numpy as np
import pytest
from PIL import Image, ImageSequence

from ranvier.pipeline import Frame, Graph, InputError, Items, Notice, launch
from ranvier.pipeline.testing import drive
from ranvier.sinks import Clip

PICTURES = 60 * np.random.default_rng(0).integers(4, size=(15, 6, 8, 3), dtype=np.uint8)


def test_the_clip_keeps_colours_and_time_through_a_lost_frame(tmp_path):
    kept = [index for index in range(15) if index != 4]
    with drive(Clip(tmp_path / "clip.gif")) as driver:
        for index in kept:
            driver.feed(frames=Frame(PICTURES[index], index))
    with Image.open(tmp_path / "clip.gif") as clip:
        read = [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(clip)
        ]
    assert np.array_equal([pixels for pixels, _ in read], PICTURES[kept])
    assert sum(duration for _, duration in read) == 1000


def test_frames_past_the_limit_get_a_notice(tmp_path, monkeypatch):
    monkeypatch.setattr("ranvier.sinks.clip.LONGEST_CLIP", 2)
    with pytest.warns(Notice, match="only the first 2"), drive(Clip(tmp_path / "a.gif")) as driver:
        for index in range(3):
            driver.feed(frames=Frame(PICTURES[index], index))


def test_it_replaces_no_file_but_the_one_from_before_its_restart(tmp_path):
    frames = [Frame(PICTURES[0], 0), Frame(np.zeros((6, 8), np.uint16), 1), Frame(PICTURES[2], 2)]
    graph, path = Graph(), tmp_path / "clip.gif"
    graph.chain(graph.add("frames", Items(frames)), graph.add("clip", Clip(path), restarts=1))
    with pytest.warns(Notice, match="Restart 1"), launch(graph, engine="inline") as run:
        run.wait()
    written = path.read_bytes()
    with pytest.raises(InputError, match="there already"), drive(Clip(path)):
        pass
    assert path.read_bytes() == written


def test_what_a_gif_cannot_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="uint16"), drive(Clip(tmp_path / "a.gif")) as driver:
        driver.feed(frames=Frame(np.zeros((4, 4), np.uint16)))
    with pytest.raises(InputError, match="folder that exists"), drive(Clip(tmp_path / "no/a.gif")):
        pass
