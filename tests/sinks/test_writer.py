from pathlib import Path

import numpy as np
import pytest

from ranvier.pipeline import (
    Frame,
    Graph,
    Input,
    InputError,
    Items,
    NodeError,
    launch,
    on,
    resources_of,
)
from ranvier.pipeline.control.draining import is_device
from ranvier.pipeline.testing import drive
from ranvier.sinks import CalciumResults, Clip, CloudResults, SegmentationResults, Writer


class Lines(Writer):
    path: Path
    inp = Input[str]()

    def products(self):
        return [self.path]

    def open_files(self):
        self.file = resources_of(self).enter_context(self.path.open("a"))

    @on(inp)
    def write(self, line):
        if line == "bad":
            raise OSError("a bad line")
        print(line, file=self.file)

    def complete(self):
        print("end", file=self.file)


def test_it_completes_once_before_its_files_close_however_it_ends(tmp_path):
    with drive(Lines(tmp_path / "ended")) as ended:
        ended.feed(inp="a")
    with pytest.raises(OSError, match="bad line"), drive(Lines(tmp_path / "failed")) as failed:
        failed.feed(inp="a")
        failed.feed(inp="bad")
    for node in ended.node, failed.node:
        assert node.file.closed and node.path.read_text() == "a\nend\n"


@pytest.mark.parametrize("kind", [CalciumResults, Clip, CloudResults, SegmentationResults, Lines])
def test_no_product_is_replaced_even_through_a_link(tmp_path, kind):
    for number in range(len(kind(tmp_path).products())):
        writer = kind(tmp_path / str(number))
        product = writer.products()[number]
        product.parent.mkdir(exist_ok=True)
        product.symlink_to(tmp_path / "elsewhere")
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(InputError, match=f"{product.name} is there already"), drive(writer):
            pass
        assert sorted(tmp_path.rglob("*")) == before


def test_a_product_that_is_not_in_a_list_is_not_taken_for_its_letters(tmp_path):
    class Careless(Lines):
        def products(self):
            return self.path.name

    with pytest.raises(TypeError, match="must return a list"), drive(Careless(tmp_path / "out")):
        pass


def test_only_a_writer_that_keeps_its_state_takes_over_its_files(tmp_path):
    class Resuming(Lines):
        def snapshot(self):
            return 0

    def run(writer):
        graph = Graph()
        graph.chain(Items(["a", "bad", "b"]), graph.add("writer", writer, restarts=1))
        with launch(graph, engine="inline") as running:
            running.wait()

    run(Resuming(tmp_path / "resumed"))
    assert (tmp_path / "resumed").read_text() == "a\nend\nb\nend\n"
    with pytest.raises(NodeError, match="there already"):
        run(Lines(tmp_path / "refused"))


def test_a_clip_spares_a_file_that_came_while_it_ran(tmp_path):
    path = tmp_path / "clip.gif"
    with pytest.raises(InputError, match="there already"), drive(Clip(path)) as driver:
        driver.feed(frames=Frame(np.zeros((4, 4), np.uint8)))
        path.write_text("another run's")
    assert path.read_text() == "another run's"


def test_a_stop_waits_for_a_writer_that_only_says_that_it_is_external(tmp_path):
    class Uploader(Lines):
        def is_external(self):
            return True

    assert not is_device(Uploader(tmp_path))
