"""Writing straight into an output's memory, with the same ownership as any other message."""

import sys
from typing import Any

import numpy as np
import pytest
from graph_kit import PATIENCE, balanced

from ranvier.pipeline import (
    Frame,
    Graph,
    Input,
    Latest,
    Node,
    Output,
    PayloadError,
    every,
    launch,
    on,
)
from ranvier.pipeline.recording import Recording
from ranvier.pipeline.testing import drive
from ranvier.pipeline.transport import ring

TOTAL, SCRIBBLED, KEPT = 200, range(40, 45), range(150, 170)


def shared_place(array):
    """The shared file and the offset that hold an array. None if it is private, or unknown."""
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            for span, modes, _, _, inode, *_ in map(str.split, maps):
                start, end = (int(edge, 16) for edge in span.split("-"))
                if start <= array.ctypes.data < end and modes.endswith("s"):
                    return inode, array.ctypes.data - start
    return None


class Camera(Node):
    """Its frames grow. It wastes some buffers, scribbles on some after `send`, and keeps some."""

    frames = Output[tuple]()

    @every(0)
    def emit(self):
        kept = {}
        for n in range(TOTAL):
            if n % 7 == 0:
                self.frames.buffer((60 + n, 50), np.uint16).fill(9999)
            pixels = self.frames.buffer((60 + n, 50), np.uint16)
            pixels[:] = n
            view = pixels[1:] if n in SCRIBBLED else None
            place = shared_place(pixels) if n % 10 == 2 else None
            yield np.full(3, n), Frame(pixels, n), np.int64(n), place
            if view is not None:
                view[:] = 9999
            if n in KEPT:
                kept[n] = pixels
        assert all((pixels == n).all() for n, pixels in kept.items())


class Keeper(Node):
    """Tells at the end what the messages hold by then."""

    keeps_from: int = 0
    inp = Input[tuple]()
    out = Output[tuple]()

    def setup(self):
        self.seen, self.kept, self.in_place = [], [], []

    @on(inp)
    def keep(self, message):
        _, frame, _, place = message
        if place and shared_place(frame.pixels) == place:
            self.in_place.append(frame.index)
        if frame.index < self.keeps_from:
            self.seen.append(contents(message))
        else:
            self.kept.append(message)

    def flush(self):
        self.out.send(([*self.seen, *map(contents, self.kept)], self.in_place))


def contents(message):
    before, frame, after, _ = message
    values = np.unique([*before, *np.unique(frame.pixels), after]).tolist()
    return frame.index, values, len(frame.pixels)


def test_buffers_reach_every_receiver_and_the_recording_unchanged(engine, tmp_path):
    graph = Graph()
    camera = graph.add("camera", Camera(), process="rig")
    near = graph.add("near", Keeper(100), process="rig")
    first, second, lossy = (graph.add(name, Keeper(100), process="far") for name in "abc")
    for keeper in (near, first, second):
        graph.connect(camera.frames, keeper.inp)
    graph.connect(camera.frames, lossy.inp, Latest())
    for keeper in (near, first, second, lossy):
        graph.tap(keeper.out)
    with launch(graph, engine=engine, record=tmp_path) as run:
        run.wait(PATIENCE)
    balanced(run)
    expected = [(n, [n], 60 + n) for n in range(TOTAL)]
    got = [run.tap(keeper.out).get() for keeper in (near, first, second, lossy)]
    assert [seen for seen, _ in got[:3]] == [expected] * 3
    assert all(each in expected for each in got[3][0])
    assert got[3][0][-1] == expected[-1]
    assert [contents(m.value) for m in Recording(tmp_path).messages("camera.frames")] == expected
    if engine == "ray" and sys.platform == "linux":
        assert got[1][1], "no frame was read where it had been written"
        assert 42 not in got[1][1]


class Filler(Node):
    shape: Any
    dtype: Any
    out = Output[np.ndarray]()

    @every(0)
    def emit(self):
        self.array = self.out.buffer(self.shape, self.dtype)
        self.array[...] = 3
        self.out.send(self.array)


def fill(shape, dtype):
    """The sender's array and the receiver's."""
    with drive(Filler(shape, dtype)) as driver:
        driver.tick()
        return driver.node.array, *driver.take("out")


def test_send_seals_a_buffer_and_does_not_copy_it():
    array, received = fill(6, [("a", "f4"), ("b", "i1")])
    assert np.shares_memory(received, array)
    assert received["a"].tolist() == [3] * 6
    for each in (array, received):
        with pytest.raises(ValueError, match="read-only"):
            each["a"] = 4
        with pytest.raises(ValueError, match="WRITEABLE"):
            each.flags.writeable = True


def test_a_buffer_may_be_empty_but_not_impossible():
    assert fill((0, 3), float)[1].shape == (0, 3)
    with pytest.raises(PayloadError, match="dtype object"):
        fill(3, object)
    with pytest.raises(PayloadError, match=r"shape \(2, -1\)"):
        fill((2, -1), float)


def test_a_slot_is_free_only_when_both_ends_have_let_go_and_outlasts_its_ring():
    slots = ring.Ring(8000, window=2)
    free = len(slots.free)
    blanks = [slots.lease(8000) for _ in range(ring.LEASABLE)]
    assert slots.lease(8000) is None
    returned_first, let_go_first = (blank.slot.number for blank in blanks[:2])
    slots.send_leased(returned_first), slots.send_leased(let_go_first)
    slots.give_back(returned_first)
    del blanks[1]
    blanks.append(slots.lease(8000))
    assert not {returned_first, let_go_first} & {*slots.free, blanks[-1].slot.number}
    slots.give_back(let_go_first)
    blanks.clear()
    array = slots.lease(8000).as_array((1000,), np.dtype(float))
    assert len(set(slots.free)) == len(slots.free) == free - 1
    slots.close()
    array[:] = 2
    assert array.sum() == 2000
