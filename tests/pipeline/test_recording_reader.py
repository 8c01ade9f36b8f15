"""What `Recording` offers to tools: inputs, frames without pixels, and reading past damage."""

import os
import shutil
import tracemalloc

import numpy as np
import pytest
from conftest import ROOT

from ranvier.pipeline import Graph, Input, Items, Node, RecordingError, Stimulus, launch, on
from ranvier.pipeline.recording import Recording


@pytest.fixture(params=["v1", "v2"])
def folder(request, tmp_path):
    return shutil.copytree(ROOT / f"tests/samples/{request.param}/recording", tmp_path / "run")


def test_an_input_gives_what_it_was_handed_at_the_time_of_each_call(folder):
    recording = Recording(folder)
    received = [*recording.received("laser.commands")]
    assert [message.value for message in received] == [Stimulus(((2, 3),))] * 3
    calls = [(call.time, call.stamp) for call in recording.calls("laser")]
    assert [message[:2] for message in received] == calls
    with pytest.raises(RecordingError, match=r"no input 'laser\.command'.*laser\.commands"):
        next(recording.received("laser.command"))


class Modulator(Node):
    holograms = Input[np.ndarray]()

    @on(holograms)
    def show(self, hologram):
        pass


def test_an_input_s_messages_are_read_one_at_a_time(tmp_path):
    graph = Graph()
    modulator = graph.add("modulator", Modulator())
    for name, sign in ("left", -1), ("right", 1):
        holograms = [np.full((4, 64, 64), sign * n) for n in range(1, 51)]  # 13 MB in all
        graph.connect(graph.add(name, Items(holograms)).out, modulator.holograms)
    with launch(graph, engine="inline", record=tmp_path) as run:
        run.wait()
    received = Recording(tmp_path).received("modulator.holograms")
    tracemalloc.start()
    try:
        values = [message.value[0, 0, 0] for message in received]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sorted(values) == [*range(-50, 0), *range(1, 51)] and peak < 4e6


def test_frames_without_pixels_need_no_tiff_file(folder):
    (folder / "rig.frames.tif").unlink()
    frames = [message.value for message in Recording(folder).messages("rig.frames", pixels=False)]
    assert [(frame.index, frame.pixels.size) for frame in frames] == [(n, 0) for n in range(6)]
    with pytest.raises(RecordingError, match="is missing from the recording"):
        next(Recording(folder).messages("rig.frames"))


def test_damage_is_told_and_the_rest_is_read(folder):
    told = {}
    Recording(folder, on_damage=told.setdefault)
    assert not told
    os.truncate(tiff := folder / "rig.frames.tif", tiff.stat().st_size // 2)
    (ending := folder / "end.json").write_text("{")
    (lost := folder / "logs/shutter.0.log").unlink()
    log = folder / "logs/trigger.0.log"
    log.write_bytes(log.read_bytes()[:-1] + b"?")
    recording = Recording(folder, on_damage=told.setdefault)
    assert told.keys() == {tiff, ending, lost, log}
    kept = [message.is_kept for message in recording.messages("rig.frames")]
    assert len(kept) == 6 and kept[0] and not kept[-1]
    assert len([*recording.messages("trigger.stimuli")]) == 3
    with pytest.raises(RecordingError, match=r"end\.json is damaged"):
        Recording(folder)
    ending.unlink()
    with pytest.raises(RecordingError, match="is damaged at byte"):
        [*Recording(folder).messages("trigger.stimuli")]
