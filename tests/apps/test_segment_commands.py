import contextlib
import csv
import json
import os
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from command_kit import ranvier
from nuclei_kit import discs, field
from PIL import Image

from ranvier.apps.frame_input import FrameInput
from ranvier.apps.segmentation.dataset import read_examples
from ranvier.apps.segmentation.inputs import open_input
from ranvier.apps.shell.folder import ResultsFolder
from ranvier.operators.calcium.nmf.seeds import read_masks
from ranvier.operators.segmentation import (
    AttentionUNet,
    Matches,
    Segmenter,
    SegmenterTrainer,
    match_objects,
    measure_objects,
)
from ranvier.pipeline import Frame, InputError, Measurements, Notice, Segmentation
from ranvier.pipeline.testing import drive
from ranvier.sinks import SegmentationResults
from ranvier.sinks.segmentation.overlay import Overlay
from ranvier.sinks.segmentation.writer import PRODUCTS
from ranvier.sources import Movie, Pictures

IMAGE, TRUTH = field()
STAIN = np.dstack([240 - IMAGE // 2, 230 - IMAGE, 250 - IMAGE // 3])


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def no_overlay(monkeypatch):
    """Drawing takes most of a short run."""
    monkeypatch.setattr(Overlay, "save", lambda *_: None)


def save(files):
    for name, pixels in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        (tifffile.imwrite if name.endswith(".tif") else imagecodecs.imwrite)(name, pixels)


def segment(*arguments):
    return ranvier("segment", *arguments, "--out", "out", "--engine", "inline")


def pages(path="out/labels.tif"):
    with tifffile.TiffFile(path) as tiff:
        return [page.asarray() for page in tiff.pages]


def table(name):
    with open(f"out/{name}.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def test_a_movie_gives_tracked_labels_a_table_and_an_overlay_and_replays():
    fields = [field(offset=2 * n) for n in range(2)]
    save({"movie.tif": np.array([image for image, _ in fields], np.uint16)})
    assert segment("movie.tif", "--measure", "solidity", "--record", "run") == 0
    labels = tifffile.imread("out/labels.tif")
    assert json.loads(tifffile.tiffcomment("out/labels.tif"))["format_version"] == 1
    assert [match_objects(t, f) for (_, t), f in zip(fields, labels, strict=True)] == [
        Matches(5, 5, 5)
    ] * 2
    rows = [row for row in table("objects") if int(row["id"]) == labels[0, 20, 20]]
    assert [round(float(row["x"])) for row in rows] == [20, 22] and float(rows[0]["solidity"]) > 0.9
    assert [summary()[key] for key in ("frames_in", "frames_out", "dropped")] == [2, 2, 0]
    assert np.ptp(imagecodecs.imread("out/overlay.png")[..., :3], axis=2).max() > 150
    assert "earlier run" in segment("movie.tif")
    assert ranvier("replay", "run", "--out", "again") == 0
    assert np.array_equal(tifffile.imread(next(Path("again").rglob("labels.tif"))), labels)


def test_a_folder_of_unlike_pictures(no_overlay):
    wide = np.pad(IMAGE, ((0, 0), (0, 33)), "edge").astype(np.uint16) * 200
    save({"in/=a10.png": STAIN, "in/=a2.tif": wide, "in/blank.bmp": 0 * IMAGE, "in/é.jpg": STAIN})
    Path("in/._é.jpg").write_bytes(b"resource fork")
    assert segment("in", "--no-track") == 0
    assert [(row["file"], row["objects"]) for row in table("frames")] == [
        ("./=a2.tif", "5"),
        ("./=a10.png", "5"),
        ("blank.bmp", "0"),
        ("é.jpg", "5"),
    ]
    assert [(page.shape[1], page.max()) for page in pages()] == [
        (145, 5),
        (112, 5),
        (112, 0),
        (112, 5),
    ]


@pytest.mark.parametrize(
    ("files", "name", "kind", "total"),
    [
        ({"a.tif": STAIN}, "a.tif", Pictures, 1),
        ({"a.tif": np.array([STAIN] * 5)}, "a.tif", Pictures, 5),
        ({"d/liver.tif": IMAGE, "d/t1.tif": IMAGE[:50], "d/t2.tif": IMAGE}, "d", Pictures, 3),
        ({"d/a1.png": IMAGE, "d/a2.png": IMAGE, "d/b1.png": IMAGE}, "d/a*", Pictures, 2),
        ({f"d/t{t}_ch{c}.tif": IMAGE for t in (1, 2, 3) for c in (1, 2)}, "d", Movie, 3),
        ({"d/movie.tif": np.array([IMAGE] * 5), "d/snapshot.png": IMAGE}, "d", Movie, 5),
    ],
)
def test_pictures_are_told_from_movies(files, name, kind, total):
    save(files)
    left_out = pytest.warns(Notice, match="channel 0 of 2|1 picture.* left out")
    with left_out if kind is Movie else contextlib.nullcontext():
        opened = open_input(FrameInput(name), None, 0, None)
    assert (type(opened.node), opened.total) == (kind, total)


def test_pages_of_different_sizes_and_one_colour_of_them():
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(STAIN)
        tiff.write(STAIN[:40])
    with drive(open_input(FrameInput("a.tif", channel=2), 2, 0, None).node) as driver:
        driver.tick(3)
    first, second = driver.take("frames")
    assert np.array_equal(first.pixels, STAIN[..., 2]) and second.pixels.shape == (40, 112)


def test_the_mean_gives_masks_for_online_nmf(no_overlay):
    np.save("noisy.npy", np.random.default_rng(0).poisson(IMAGE / 200 + 1, (100, *IMAGE.shape)))
    assert segment("noisy.npy", "--mean") == 0
    masks = tifffile.imread("out/labels.tif")
    assert match_objects(TRUTH, masks) == Matches(5, 5, 5) and len(read_masks(masks)) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.png"], "missing.png: there is no such file"),
        (["cut.png"], "cut.png cannot be read"),
        (["a.png", "--channel", "1"], "a.png has no channel 1"),
        (["a.png", "--plane", "1"], "not a movie"),
        (["a.png", "--address", "auto"], "the inline engine runs in this process"),
        (["a.png", "--pace"], "give --fps"),
        (["a.png", "--weights", "a.png"], "a.png is not a saved image segmenter"),
        (["a.png", "--measure", "girth"], "no measurement 'girth'"),
        (["a.png", "--no-track", "--max-distance", "3"], "--max-distance is for tracking"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_in_the_way(arguments, message):
    save({"a.png": IMAGE})
    Path("cut.png").write_bytes(Path("a.png").read_bytes()[:900])
    assert message in segment(*arguments)
    assert {path.name for path in Path().glob("out/*")} <= {"summary.json", "stats.json"}
    ResultsFolder(Path("out"), "segment", PRODUCTS)  # it is free for the next try


def test_results_are_readable_before_the_end(no_overlay):
    with drive(SegmentationResults("out")) as driver:
        for index in (0, 7):
            driver.feed(
                objects=Segmentation(Frame(IMAGE, index), TRUTH * 70_000),
                measurements=Measurements(index, None, measure_objects(TRUTH, IMAGE)),
            )
        assert np.array_equal(pages(), [TRUTH * 70_000] * 2) and len(table("objects")) == 10
        assert [(row["page"], row["frame"]) for row in table("frames")] == [("0", "0"), ("1", "7")]


def test_the_writer_overwrites_nothing_and_draws_even_after_a_failure():
    def feed(driver, **more):
        columns = measure_objects(TRUTH, IMAGE) | more
        objects = Segmentation(Frame(IMAGE, 0), TRUTH)
        driver.feed(objects=objects, measurements=Measurements(0, None, columns))

    with pytest.raises(FileExistsError), drive(SegmentationResults("taken")) as driver:
        Path("taken/labels.tif").write_text("another run's")
        feed(driver)
    assert Path("taken/labels.tif").read_text() == "another run's"
    writer = SegmentationResults("out", names=(" =1+1\udcff.png",))
    with pytest.raises(InputError, match="columns changed"), drive(writer) as driver:
        feed(driver)
        feed(driver, extra=np.zeros(5))
    assert Path("out/overlay.png").exists() and table("frames")[0]["file"].startswith("./ =1+1")


def test_masks_as_users_save_them():
    apart = discs(IMAGE.shape, [(20, 20), (60, 60), (70, 90)])
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
    save({f"d/{name}.png": IMAGE for name in "abcde"})
    save({"d/a_masks.tif": (apart * 1000).astype(np.float32), "d/b_mask.png": colours[apart]})
    save({"d/C_cp_masks.png": (255 * (apart > 0)).astype(np.uint8), "d/d_labels.tif": apart > 0})
    palette = Image.fromarray(apart.astype(np.uint8))
    palette.putpalette(colours.ravel().tolist())
    palette.save("d/e_masks.png")
    found = [match_objects(apart, labels) for _, labels in read_examples(Path("d")).values()]
    assert found == [Matches(3, 3, 3)] * 5


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"d/images/b.png": IMAGE}, "b.png has no mask"),
        ({"d/masks/b.png": IMAGE}, "b.png has no image"),
        ({"d/images/a.tif": IMAGE}, "go by one name"),
        ({"d/masks/a.tif": TRUTH[:50]}, "a.tif is 50×112, but a.png is 96×112"),
        ({"d/masks/a.tif": TRUTH / 2}, "no label image"),
        ({"d/masks/a.tif": TRUTH + 1}, "no background"),
        ({"d/masks/a.tif": np.array([TRUTH] * 2)}, "several images"),
    ],
)
def test_faulty_training_folders(files, message):
    save({"d/images/a.png": IMAGE, "d/masks/a.tif": TRUTH} | files)
    with pytest.raises(InputError, match=message):
        read_examples(Path("d"))


def test_training_writes_weights_that_segment_takes(no_overlay):
    for name in "ab":
        save({f"d/images/{name}.png": IMAGE, f"d/masks/{name}.tif": TRUTH})
    options = "--minutes", "0.001", "--validation", "0.5", "--threads", "1", "--out", "model"
    assert "needs --from-scratch" in ranvier("train-segmenter", "d", "--no-attention", *options)
    assert ranvier("train-segmenter", "d", *options) == 0
    assert summary("model")["images"] == 1 and summary("model")["validation"]["f1_before"] == 1
    tuned = AttentionUNet.load("model/segmenter.npz")
    assert not torch.equal(tuned.head.weight, AttentionUNet.load().head.weight)
    assert segment(f"d{os.sep}images", "--weights", "model/segmenter.npz") == 0
    assert summary()["objects"] == 10


def test_fine_tuning_learns_a_users_own_outlines():
    centres = [(20, 20), (24, 70), (60, 30), (74, 84)]
    image = (150 * (discs(IMAGE.shape, centres, 6) > 0)).astype(np.uint8)
    cells, network = discs(IMAGE.shape, centres, 10), AttentionUNet.load()
    assert match_objects(cells, Segmenter(network)(image)).f1 == 0
    trainer = SegmenterTrainer(network, [(image, cells)])
    for step in range(36):
        trainer.step(step / 60)
    assert match_objects(cells, Segmenter(network)(image)).f1 == 1


def test_weights_remember_that_their_objects_were_large():
    image, truth = (each.repeat(8, 0).repeat(8, 1) for each in (IMAGE, TRUTH))
    network = AttentionUNet.load()
    SegmenterTrainer(network, [(image, truth)], rate=0.2).step(0.9)
    network.save("large.npz")
    network = AttentionUNet.load("large.npz")
    assert network.diameter == pytest.approx(144, rel=0.03)
    assert match_objects(truth, Segmenter(network)(image)) == Matches(5, 5, 5)


def test_the_example_of_your_own_model(no_overlay):
    import own_model

    own_model.run("out", "inline", count=4)
    assert [row["id"] for row in table("objects")] == ["1", "2", "3"] * 4


def test_the_example_brings_one_cell_to_the_middle():
    import follow_cell

    cells, errors = zip(*follow_cell.run("inline", count=40), strict=True)
    assert len(set(cells)) == 1 and min(errors) < errors[0] / 2
