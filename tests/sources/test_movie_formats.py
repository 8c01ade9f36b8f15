import contextlib
import datetime
import warnings

import h5py
import numpy as np
import pytest
import tifffile
from graph_kit import Relay, run_to_end
from movie_kit import (
    GREY,
    append_ndtiff,
    image,
    labels,
    stack,
    write_image_stack,
    write_pages,
    write_scanimage,
)

from ranvier.pipeline import Graph, InputError
from ranvier.sources import Movie, MovieWarning, inspect_movie, read_frames


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "lzw", "predictor": True},
        {"compression": "zstd", "tile": (16, 16)},
        {"rowsperstrip": 2},
        {"truncate": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}},
        {"imagej": True, "metadata": {"axes": "TYX"}},
        {"ome": True, "metadata": {"axes": "TYX"}},
    ],
    ids=str,
)
def test_one_movie_saved_in_many_ways(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", stack(12), **GREY, **options)
    assert labels(tmp_path / "a.tif") == list(range(1, 13))
    assert inspect_movie(tmp_path / "a.tif").frames == 12


@pytest.mark.parametrize("kind", [{"imagej": True}, {"ome": True}, {}], ids=str)
def test_channels_and_planes_as_the_header_states(tmp_path, kind):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, stack(4, 3, 2), **GREY, **kind, metadata={"axes": "TZCYX"})
    info = inspect_movie(path)
    assert (info.frames, info.planes, info.channels) == (4, 3, 2)
    assert labels(path, plane=1, channel=1) == [4, 10, 16, 22]
    assert labels(path, axes="TCZYX", plane=1, channel=2) == [6, 12, 18, 24]
    with pytest.raises(InputError, match="no plane 3: it has 3"):
        labels(path, plane=3)


def test_axes_split_a_plain_stack(tmp_path):
    path = tmp_path / "a.tif"
    write_pages(path, stack(12))
    assert labels(path, axes="T, Z=3, C=2", plane=2, channel=1) == [6, 12]
    assert labels(path, axes="C2T", channel=1) == [7, 8, 9, 10, 11, 12]
    for axes, words in [("TZ", "need sizes"), ("C5T", "no multiple"), ("TT", "each letter once")]:
        with pytest.raises(InputError, match=words):
            labels(path, axes=axes)


def test_unnamed_axes_are_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stack(5, 2), **GREY)
    np.save(tmp_path / "a.npy", stack(5, 2))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"5×2×6×10.*give axes"):
            labels(path)
        assert labels(path, axes="TCYX", channel=1) == [2, 4, 6, 8, 10]


def test_colours_are_channels_and_thumbnails_are_skipped(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for colours in stack(2, 3):
            tiff.write(np.moveaxis(colours, 0, -1), photometric="rgb", metadata=None)
            tiff.write(image(99, (2, 2)), subfiletype=1, metadata=None)
    assert labels(tmp_path / "a.tif", channel=2) == [3, 6]


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}], ids=str)
def test_a_file_cut_anywhere_gives_only_whole_frames(tmp_path, options):
    path = tmp_path / "a.tif"
    if "imagej" in options:
        tifffile.imwrite(path, stack(3), **GREY, imagej=True, metadata={"axes": "TYX"})
    else:
        write_pages(path, stack(3), **options)
    whole, counts = path.read_bytes(), []
    for length in range(1, len(whole), 3):
        path.write_bytes(whole[:length])
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                found = labels(path)
            except InputError as error:
                assert "truncated" in str(error)
                continue
        assert found == [1, 2, 3][: len(found)]
        counts.append((len(found), bool(warned)))
    assert {(1, True), (2, True)} <= set(counts)
    assert counts == sorted(counts, key=lambda count: count[0])


def test_pixels_that_a_dead_writer_never_listed_are_reported(tmp_path):
    with (tmp_path / "a.tif").open("wb") as file:
        tiff = tifffile.TiffWriter(file)
        for pixels in stack(3, shape=(32, 32)):
            tiff.write(pixels, contiguous=True)
    with pytest.warns(MovieWarning, match="did not close"):
        assert labels(tmp_path / "a.tif") == [1]


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "no such file"), (b"", "is empty"), (b"hello, world", "not a TIFF")],
)
def test_what_is_no_movie_gets_one_line(tmp_path, content, words):
    if content is not None:
        (tmp_path / "a.tif").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.tif.*{words}"):
        inspect_movie(tmp_path / "a.tif")


def fill(folder, names):
    for label, name in enumerate(names, 1):
        tifffile.imwrite(folder / name, image(label))


def test_a_folder_is_read_in_natural_order_without_its_strays(tmp_path):
    fill(tmp_path, ["f_1.tif", "f_2.TIF", "f_3.tiff", "f_4.tif", "f_10.tif", "average.tif"])
    (tmp_path / "._f_1.tif").write_bytes(b"litter")
    with pytest.warns(MovieWarning) as warned:
        assert labels(tmp_path) == [1, 2, 3, 4, 5]
    notes = " ".join(inspect_movie(tmp_path).notes)
    assert notes == " ".join(str(warning.message) for warning in warned)
    assert "average.tif" in notes and "skips files" in notes


def test_two_series_in_a_folder_need_a_pattern(tmp_path):
    fill(tmp_path, ["dark_1.tif", "dark_2.tif", "[a] run_1.tif", "[a] run_2.tif"])
    with pytest.raises(InputError, match="several series"):
        labels(tmp_path)
    assert labels(tmp_path / "[a] run_*") == [3, 4]


@pytest.mark.parametrize(
    "form",
    [
        "img_channel00{c}_position000_time{t:09}_z00{z}.tif",
        "Chan{letter}_z{z}_{t}.tif",
        "Chan{letter}_0001_0001_{z:04}_{t:04}.tif",
        "T-001_Cycle{t:05}_Ch{c}_{z:06}.ome.tif",
    ],
)
def test_names_give_channels_and_planes(tmp_path, form):
    places = [(t + 1, z + 1, c + 1) for t, z, c in np.ndindex(3, 2, 2)]
    fill(tmp_path, [form.format(t=t, z=z, c=c, letter=" AB"[c]) for t, z, c in places])
    is_guess = "Cycle" in form
    with pytest.warns(MovieWarning, match="XML") if is_guess else contextlib.nullcontext():
        assert labels(tmp_path, channel=1, plane=1) == [4, 8, 12]


def test_a_cut_file_in_a_folder_leaves_a_gap_or_stops_interleaved_reading(tmp_path):
    fill(tmp_path, [f"f{n}.tif" for n in range(4)])
    (tmp_path / "f1.tif").write_bytes((tmp_path / "f1.tif").read_bytes()[:-20])
    with pytest.warns(MovieWarning, match="f1.tif is truncated"):
        assert [frame.index for frame in read_frames(tmp_path)] == [0, 2, 3]
    with pytest.warns(MovieWarning), pytest.raises(InputError, match="cannot be told apart"):
        labels(tmp_path, axes="TC2")


def test_a_frame_that_scanimage_lost_shifts_no_plane(tmp_path):
    volumes = {
        "hFastZ__enable": "true",
        "hFastZ__discardFlybackFrames": "true",
        "hFastZ__numDiscardFlybackFrames": 1,
        "hStackManager__numSlices": 2,
    }
    write_scanimage(tmp_path / "a_1.tif", [(n, n) for n in (1, 2, 3, 5, 6, 7, 8, 9)], **volumes)
    write_scanimage(tmp_path / "a_2.tif", [(n, 10 + n) for n in (1, 2, 3)], **volumes)
    assert labels(tmp_path, plane=1) == [2, 5, 8, 12]
    assert [frame.index for frame in read_frames(tmp_path)] == [0, 2, 3]
    info = inspect_movie(tmp_path)
    assert (info.planes, info.fps, info.missing) == (2, 10, 1)


def test_scanimage_averaging_and_slow_stacks(tmp_path):
    write_scanimage(
        tmp_path / "a.tif",
        [(2 * n, n) for n in range(1, 7)],
        hScan2D__logAverageFactor=2,
        hStackManager__enable="true",
        hStackManager__actualNumSlices=2,
        hStackManager__framesPerSlice=6,
    )
    assert labels(tmp_path / "a.tif", plane=1) == [4, 5, 6]
    assert inspect_movie(tmp_path / "a.tif").fps == 15


def test_ome_positions_and_a_renamed_set_of_files(tmp_path):
    with tifffile.TiffWriter(tmp_path / "positions.ome.tif") as tiff:
        for movie in stack(2, 5):
            tiff.write(movie, metadata={"axes": "TYX", "TimeIncrement": 0.1})
    assert labels(tmp_path / "positions.ome.tif", position=1) == [6, 7, 8, 9, 10]
    assert inspect_movie(tmp_path / "positions.ome.tif").fps == 10

    data = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="2"><UUID FileName="{name}">id{c}</UUID></TiffData>'
        for c, name in enumerate(["old name.tif", "red.tif"])
    )
    xml = (
        '<OME UUID="id0"><Image><Pixels DimensionOrder="XYTCZ" SizeC="2" SizeT="2" SizeZ="1">'
        f"{data}</Pixels></Image></OME>"
    )
    write_pages(tmp_path / "green.tif", stack(4)[:2], description=xml)
    write_pages(tmp_path / "red.tif", stack(4)[2:])
    assert labels(tmp_path / "green.tif") == [1, 2]
    assert labels(tmp_path / "green.tif", channel=1) == [3, 4]


def test_micro_manager_positions_in_files_that_roll_over_and_were_never_closed(tmp_path):
    summary = {"Positions": 2, "Channels": 1, "Slices": 1, "Interval_ms": 50}
    for name, position, times in [("B", 0, [0, 1]), ("B_1", 0, [2]), ("A", 1, [0, 1, 2])]:
        pages = [({"FrameIndex": t, "PositionIndex": position}, 10 * position + t) for t in times]
        write_image_stack(tmp_path / f"run_MMStack_{name}.ome.tif", summary, pages, spare=4096)
    assert labels(tmp_path) == labels(tmp_path / "run_MMStack_B.ome.tif") == [0, 1, 2]
    assert labels(tmp_path, position=1) == [10, 11, 12]
    assert inspect_movie(tmp_path).fps == 20


def test_ndtiff_by_its_index(tmp_path):
    for label, (t, z) in enumerate(np.ndindex(3, 2), 1):
        append_ndtiff(tmp_path, {"time": t, "z": -z, "channel": "GFP"}, label)
    assert labels(tmp_path) == [2, 4, 6]
    assert inspect_movie(tmp_path).channel_names == ("GFP",)


def test_prairie_by_its_xml(tmp_path):
    write_pages(tmp_path / "all.ome.tif", stack(6))
    frames = [
        f'<Frame absoluteTime="{n / 8}"><File channel="2" filename="all.ome.tif" page="{n + 1}"/>'
        "</Frame>"
        for n in range(6)
    ]
    cycles = [
        f'<Sequence type="TSeries ZSeries Element">{a}{b}</Sequence>'
        for a, b in zip(frames[::2], frames[1::2], strict=True)
    ]
    xml = f"<PVScan>{''.join(cycles)}</PVScan>"
    (tmp_path / "scan.xml").write_text(xml)
    assert labels(tmp_path, plane=1) == [2, 4, 6]
    assert inspect_movie(tmp_path).fps == 4
    (tmp_path / "scan.xml").write_text(xml[:-40])
    with pytest.warns(MovieWarning, match="scan.xml is truncated"):
        assert labels(tmp_path, plane=1) == [2, 4]
    (tmp_path / "scan.xml").write_text(xml)
    (tmp_path / "all.ome.tif").unlink()
    with pytest.raises(InputError, match="RAWDATA"):
        labels(tmp_path)


def test_npy_in_any_order_but_never_pickled(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(stack(3).astype(">u2")))
    assert labels(tmp_path / "a.npy") == [1, 2, 3]
    np.save(tmp_path / "b.npy", stack(3).transpose(2, 1, 0))
    assert labels(tmp_path / "b.npy", axes="XYT") == [1, 2, 3]
    np.save(tmp_path / "c.npy", np.array([{}, {}]))
    (tmp_path / "d.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-9])
    for name in "cd":
        with pytest.raises(InputError, match="truncated or no array of numbers"):
            labels(tmp_path / f"{name}.npy")


def test_hdf5_datasets(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("scan/mov", data=stack(3), compression="gzip").attrs["fr"] = 15
        file["traces"] = np.zeros((3, 4))
    assert (labels(path), inspect_movie(path).fps) == ([1, 2, 3], 15)
    with h5py.File(path, "a") as file:
        file["red"] = stack(2) + 10
    with pytest.raises(InputError, match=r"several movies.*red, scan/mov"):
        labels(path)
    with pytest.raises(InputError, match="Did you mean 'red'"):
        labels(path, dataset="read")
    assert labels(path, dataset="/red") == [11, 12]


def test_matlab_stores_its_axes_in_reverse(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        data = file.create_dataset("Y", data=stack(3).transpose(0, 2, 1))
        data.attrs["MATLAB_class"] = "uint16"
    assert labels(tmp_path / "a.mat") == [1, 2, 3]


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw"}, {"imagej": True}, {"ome": True}, None], ids=str
)
def test_a_damaged_file_gives_frames_or_a_message(tmp_path, options):
    path, chance = tmp_path / "a.tif", np.random.default_rng(0)
    if options is None:
        write_scanimage(path, [(1, 1), (2, 2)], hStackManager__numSlices=1)
    else:
        tifffile.imwrite(path, stack(2, 2), **GREY, **options, metadata={"axes": "TCYX"})
    whole, refused = np.fromfile(path, np.uint8), 0
    for _ in range(300):
        damaged = whole.copy()
        damaged[chance.integers(len(whole), size=2)] = chance.choice([0, 1, 48, 120, 255], 2)
        damaged.tofile(path)
        try:
            assert inspect_movie(path).frames > 0
        except InputError as error:
            assert "a.tif" in str(error)
            refused += 1
    assert refused


def test_nwb_is_time_x_y(tmp_path):
    import pynwb

    nwb = pynwb.NWBFile("test", "id", datetime.datetime.now(datetime.UTC))
    data = stack(3).transpose(0, 2, 1)
    series = pynwb.image.ImageSeries(
        name="scan", data=data, unit="a.u.", timestamps=[1.0, 1.5, 2.0]
    )
    nwb.add_acquisition(series)
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as file:
        file.write(nwb)
    assert labels(tmp_path / "a.nwb", dataset="scan") == [1, 2, 3]
    assert [frame.time for frame in read_frames(tmp_path / "a.nwb")] == [1, 1.5, 2]
    assert inspect_movie(tmp_path / "a.nwb").fps == 2


def test_the_node_counts_what_the_microscope_lost(tmp_path):
    write_scanimage(tmp_path / "a.tif", [(n, n) for n in (1, 2, 5, 6)])
    graph = Graph()
    graph.chain(Movie(tmp_path / "a.tif", pace=True), relay := Relay())
    stats, frames = run_to_end(graph, "inline", relay.out)
    assert [frame.index for frame in frames] == [0, 1, 4, 5]
    assert stats.edges["movie.frames->relay.inp"].reasons == {"missed": 2}
