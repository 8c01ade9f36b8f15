import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from calcium_kit import FPS, correlations, film
from command_kit import ranvier
from scipy.spatial.distance import cdist

from ranvier.apps.calcium import add_calcium, refining
from ranvier.apps.calcium.id_lists import among, read_ids
from ranvier.operators.calcium import Trigger
from ranvier.pipeline import Frame, Graph, InputError, Items, launch
from ranvier.pipeline.payloads.calcium import CellsUsed
from ranvier.sinks import read_results
from ranvier.sinks.calcium.silent import chosen, with_silent
from ranvier.sinks.calcium.store import Store, StoreWriter
from ranvier.sources import VirtualTissue

FILM = film(240, 64, 6)
LONG = "traces", "dff", "spikes", "fluorescence", "neuropil"


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch, request):
    """They take longer than the refining."""
    if "from_the_first_frame" not in request.node.name:
        monkeypatch.setattr(refining, "draw_results", lambda folder: None)


def save(path, frames, axes="TYX"):
    tifffile.imwrite(path, frames, imagej=True, metadata={"axes": axes})
    return path


def analyse(movie, out, *options):
    given = "--fps", FPS, "--cell-diameter", 12, "--engine", "inline", "--out", out
    assert not ranvier("calcium", movie, *given, *options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Of a movie's second channel, with two bad frames."""
    folder = tmp_path_factory.mktemp("original")
    movie = save(folder / "movie.tif", np.stack([FILM.frames[::-1], FILM.frames], 1), "TCYX")
    (bad := folder / "bad.txt").write_text("0 150")
    analyse(movie, folder / "out", "--channel", 1, "--bad-frames", bad, "--decay", 0.45)
    return folder


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original / "out", tmp_path / "day" / "out")


def test_every_cell_has_a_trace_from_the_first_frame(out):
    before, live = contents(out), read_results(out)
    assert not ranvier("refine", out)
    assert contents(out).items() >= before.items()
    refined = read_results(out / "refined")
    for name in "ids", "centres", "footprint_data", "shifts", "flagged", "times", "snr":
        np.testing.assert_array_equal(refined[name], live[name], name)
    assert all(np.isfinite(refined[name]).all() for name in LONG) and not refined["added_at"].any()
    assert (refined["offset"] == live["offset"][-1]).all()
    true = FILM.calcium[cdist(refined["centres"], FILM.centres + FILM.shifts[1]).argmin(1), :60]
    fires = true.std(1) > 0.2
    assert correlations(true[fires], refined["dff"][fires, :60]).mean() > 0.9
    assert summary(out / "refined")["decay"] == 0.45 and (out / "refined/cells.png").exists()
    assert ranvier("report", out / "refined") == ranvier("export", out / "refined") == 0
    assert ranvier("export", out) == 0 and not (out / "export/refined").exists()
    assert "refined already" in ranvier("refine", out / "refined")


def test_a_second_refine_rejects_cells_and_leaves_the_others_as_they_were(out):
    ids = read_results(out)["ids"]
    assert "names 99, but the results have no such" in ranvier("refine", out, "--reject", "0,99")
    assert not ranvier("refine", out, "--reject", "")
    assert "names no cell" in str(summary(out / "refined")["notices"])
    assert not ranvier("refine", out, "--reject", f"{ids[1]}-{ids[2]}")
    whole, fewer = read_results(out / "refined"), read_results(out / "refined-2")
    for name in "ids", *LONG:
        np.testing.assert_array_equal(fewer[name], np.delete(whole[name], [1, 2], 0))
    assert summary(out / "refined-2")["rejected"] == ids[1:3].tolist()


def test_silent_cells_and_those_that_a_trigger_used_keep_their_places(out):
    live = Store(out / "store")
    cells = live.cells()
    kept, aimed, gone, *active = cells.ids.tolist()
    silent = chosen(cells, np.isin(cells.ids, [kept, aimed]))
    writer = StoreWriter(out / "rewritten", live.fps, live.decay)
    writer.replace_cells(cells)
    writer.replace_cells(with_silent(chosen(cells, np.isin(cells.ids, active)), silent))
    writer.mark_used(CellsUsed((gone,), (aimed,), ((0, 0), (0, 0))))
    writer.close()
    for name in "cells.npz", "store.json":
        (out / "rewritten" / name).replace(out / "store" / name)
    assert ranvier("refine", out) == ranvier("refine", out, "--reject", kept) == 0
    before, after = read_results(out), read_results(out / "refined")
    for name in "ids", "silent_ids", "silent", "retired", "targeted", "silent_footprint_data":
        np.testing.assert_array_equal(after[name], before[name], name)
    assert [after["ids"][after[mark]].tolist() for mark in ("silent", "retired")] == [
        [aimed],
        [gone],
    ]
    assert np.isfinite(after["dff"]).all() and np.isfinite(after["silent_dff"]).sum() == 240
    assert [summary(out / each)["silent_cells"] for each in ("refined", "refined-2")] == [1, 0]


def test_a_movie_that_ends_while_its_cell_size_is_awaited_has_nothing_to_refine(tmp_path, capsys):
    movie, out = save(tmp_path / "movie.tif", film(70, 64, 2).frames), tmp_path / "out"
    assert not ranvier("calcium", movie, "--fps", FPS, "--engine", "inline", "--out", out)
    assert "ended before the start-up did" in str(summary(out)["notices"])
    assert "check --cell-diameter" not in capsys.readouterr().out
    assert "nothing to refine" in ranvier("refine", out)


def test_a_killed_run_is_refined_from_its_store(out):
    for name in "summary.json", "stats.json", "results.npz":
        (out / name).unlink()
    rows = out / "store/activity.bin"
    rows.write_bytes(rows.read_bytes()[:-1000])
    assert not ranvier("refine", out)
    refined = read_results(out / "refined")["dff"]
    assert refined.shape == read_results(out)["dff"].shape and np.isfinite(refined).all()
    assert "goes on after frame" in str(summary(out / "refined")["notices"])


def test_a_moved_movie_is_asked_for_or_found_beside_the_results(original, out):
    about = json.loads((out / "input.json").read_text())
    (out / "input.json").write_text(json.dumps(about | {"movie": str(out / "gone/movie.tif")}))
    assert "no longer there; give its place as --movie" in ranvier("refine", out)
    assert not ranvier("refine", out, "--movie", original / "movie.tif")
    shutil.copy(original / "movie.tif", out.parent)
    assert not ranvier("refine", out)


@pytest.mark.parametrize(
    ("frames", "reason"),
    [
        (lambda: film(480, 64, 6).frames[240:], "do not give the live run's traces"),
        (lambda: FILM.frames[1:], "has no frame 239|do not give"),
        (lambda: FILM.frames[:200], "has no frame 200"),
        (lambda: FILM.frames[:, :60], "the shape"),
        (lambda: FILM.frames // 2, "other pixel values"),
        (lambda: 0 * FILM.frames, "only 0 of its frames"),
    ],
)
def test_another_movie_is_refused_and_leaves_no_results(out, frames, reason):
    movie = save(out.parent / "other.tif", frames())
    said = ranvier("refine", out, "--movie", movie, "--channel", 0)
    assert "is not what the live run analysed" in said
    assert any(each in said for each in reason.split("|"))
    assert [path.name for path in (out / "refined").iterdir()] == ["summary.json"]


def test_ctrl_c_leaves_no_part_and_the_next_try_has_the_folder(out, monkeypatch):
    def interrupt(folder):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(refining, "write_results", interrupt)
        assert ranvier("refine", out) == 130
    assert [path.name for path in (out / "refined").iterdir()] == ["summary.json"]
    assert not ranvier("refine", out) and summary(out / "refined")["completed"]


def test_planes_are_refined_together_or_one_by_one(tmp_path):
    planes = np.stack([FILM.frames[:120], FILM.frames[:120, ::-1]], 1)
    analyse(save(tmp_path / "movie.tif", planes, "TZYX"), out := tmp_path / "out", "--plane", "all")
    assert "name that plane's folder" in ranvier("refine", out, "--reject", 0)
    first = read_results(out / "plane1")["ids"][0]
    assert ranvier("refine", out) == ranvier("refine", out / "plane1", "--reject", first) == 0
    together, alone = read_results(out / "refined/plane1"), read_results(out / "plane1/refined")
    np.testing.assert_array_equal(alone["dff"], together["dff"][1:])
    assert np.isfinite(read_results(out / "refined/plane0")["dff"]).all()
    assert ranvier("export", out / "refined") == ranvier("export", out) == 0
    for export in out / "export", out / "refined/export":
        assert sorted(path.parent.name for path in export.glob("*/dff.csv")) == ["plane0", "plane1"]


def test_a_graph_with_dropped_frames_is_refined_from_its_recording(tmp_path):
    graph, kept = Graph(), np.delete(np.arange(240), [30, 31, 170])
    source = graph.add("source", Items([Frame(FILM.frames[n], int(n)) for n in kept]))
    branch = add_calcium(
        graph, source.out, fps=FPS, cell_diameter=12, repeatable=True, out=tmp_path
    )
    trigger = graph.add("trigger", Trigger(0, 0.1, targets=(1,)))
    graph.connect(branch.activity, trigger.activity)
    with launch(graph, engine="inline", record=tmp_path / "recording") as run:
        run.wait(120)
    assert ranvier("refine", tmp_path, "--reject", 1) == 0
    refined = read_results(tmp_path / "refined")
    assert refined["frame_index"].tolist() == kept.tolist() and np.isfinite(refined["dff"]).all()
    assert refined["ids"][refined["triggered"]] == [0] and 1 not in refined["ids"]

    moved = (tmp_path / "recording").rename(tmp_path / "moved")
    assert "no frames to go back to" in ranvier("refine", tmp_path)
    assert ranvier("refine", moved, "--reject", 1) == 0
    np.testing.assert_array_equal(read_results(moved / "refined")["dff"], refined["dff"])
    frames = next(moved.glob("*.tif"))
    frames.write_bytes(frames.read_bytes()[: -5 * FILM.frames[0].nbytes])
    assert ranvier("refine", tmp_path, "--movie", moved) == 0
    assert read_results(tmp_path / "refined-2")["flagged"][-4:].all()
    assert "The recording lacks" in str(summary(tmp_path / "refined-2")["notices"])


def test_the_results_of_the_first_release_are_refined(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples/v1/results", tmp_path / "results")
    assert "no frames to go back to" in ranvier("refine", folder)
    tissue = VirtualTissue(44, 3, 5)
    movie = save(tmp_path / "movie.tif", np.array([tissue.next_frame() for _ in range(80)]))
    assert not ranvier("refine", folder, "--movie", movie)
    live, refined = read_results(folder), read_results(folder / "refined")
    assert correlations(refined["traces"], live["traces"]).min() > 0.9
    assert np.isfinite(refined["dff"]).all() and (refined["times"] == live["times"]).all()
    assert "state no decay time" in str(summary(folder / "refined")["notices"])
    assert (folder / "refined/laser.commands.csv").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"3\n7\n10\n12\n",
        b"\xef\xbb\xbfcell\r\n3\r\n7\r\n10 - 12\r\n",
        "3\t7\r\n10–12".encode("utf-16"),
        b"# doubtful\n3.000e+00\n7.0 # a dendrite\n1.0e+01 12",
        b'["cell_3", "cell_7", 10, 12]',
        b"y;cell\n0,5;3\n1;7\n2;10\n2;12\n",
        b"snr,cell\n#N/A,3\n#DIV/0!,7\n9,10\n8,12\n",
        b",0\n0,3\n1,7\n2,10\n3,12\n",
    ],
)
def test_ids_are_read_as_programs_save_them(tmp_path, content):
    (tmp_path / "ids").write_bytes(content)
    assert among(read_ids(str(tmp_path / "ids")), [0, 1, 2, 3, 7, 10, 12, 13]) == [3, 7, 10, 12]


def test_what_is_no_list_of_ids_is_refused(tmp_path):
    np.save(path := tmp_path / "ids.npy", np.array([[3.0], [7.0]]))
    assert read_ids(str(path)) == read_ids("3, 7") == [(3, 3), (7, 7)]
    np.save(path, np.array([True, False]))
    (text := tmp_path / "ids.txt").write_text("2.5")
    (marks := tmp_path / "marks.txt").write_text("0\n0\n1\n0\n")
    (marked := tmp_path / "cells.csv").write_text("cell,reject\n3,0\n7,1\n")
    (broken := tmp_path / "broken.csv").write_text("cell\n3\n#REF!\n")
    for given in path, text, broken, marks, marked, "12-10", "-3", "3-", "absent.txt":
        with pytest.raises(InputError, match="--reject"):
            read_ids(str(given))
