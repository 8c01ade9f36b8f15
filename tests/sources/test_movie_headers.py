"""Layouts, rates and times that headers give, files that are not the movie, and huge claims."""

import json
import struct

import h5py
import numpy as np
import pytest
import tifffile
from movie_kit import GREY, image, labels, stack, write_image_stack, write_pages, write_scanimage

from ranvier.pipeline import InputError
from ranvier.pipeline.testing import drive
from ranvier.sources import Movie, MovieWarning, Pictures, inspect_movie, read_frames


def write_described(path, header, descriptions):
    with tifffile.TiffWriter(path) as tiff:
        for label, text in enumerate(descriptions, 1):
            tiff.write(image(label), software=header, description=text, metadata=None)
    return path


def page(overall, acquisition=1, within=None, epoch="2024 1 2 3 4 5.0"):
    return (
        f"frameNumbers = {overall}\nacquisitionNumbers = {acquisition}\n"
        f"frameNumberAcquisition = {within or overall}\n"
        f"frameTimestamps_sec = {(overall - 1) / 30:f}\nepoch = [{epoch}]\n"
    )


def header(**settings):
    settings = {"hChannels__channelSave": 1, "hRoiManager__scanFrameRate": 30, **settings}
    return "".join(f"SI.{key.replace('__', '.')} = {value}\n" for key, value in settings.items())


def sent(node):
    with drive(node) as driver:
        while not driver.ended:
            driver.tick()
        return driver.take("frames")


SLOW = header(
    hStackManager__enable="true", hStackManager__actualNumSlices=3, hStackManager__framesPerSlice=2
)


@pytest.mark.parametrize(
    "numbers",
    [
        lambda n: (n + 1, n // 2 + 1, n % 2 + 1),
        lambda n: (n % 2 + 1, n // 2 + 1, n % 2 + 1),
        lambda n: (n + 1, n // 6 + 1, n % 6 + 1),
    ],
    ids=["an acquisition a slice", "and numbered afresh", "an acquisition a stack"],
)
def test_slow_stacks(tmp_path, numbers):
    path = write_described(tmp_path / "a.tif", SLOW, [page(*numbers(n)) for n in range(12)])
    assert labels(path, plane=1) == [3, 4, 9, 10]


def test_a_header_in_json(tmp_path):
    settings = {
        "hChannels": {"channelSave": [1, 2]},
        "hFastZ": {"enable": 1},
        "hScan2D": {"logFramesPerFile": "_Inf_"},
        "hStackManager": {"actualNumSlices": 3},
        "hRoiManager": {"scanFrameRate": 30},
    }
    numbers = [{"frameNumbers": n // 2 + 1, "frameTimestamps_sec": n // 2 / 30} for n in range(18)]
    text, pages = json.dumps({"SI": settings}, indent=2), [*map(json.dumps, numbers)]
    path = write_described(tmp_path / "a.tif", text, pages)
    assert labels(path, channel=1, plane=2) == [6, 12, 18]
    frame = next(read_frames(path, plane=2))
    assert (frame.time, frame.fps) == pytest.approx((2 / 30, 10))
    write_described(path, text[:-9], pages)
    with pytest.raises(InputError, match="ScanImage header cannot be read"):
        labels(path)
    assert labels(path, axes="TZ3C2") == [1, 7, 13]


def test_scanimage_5(tmp_path):
    text = "scanimage.SI5.channelsSave = [1;2]\nscanimage.SI5.scanFramePeriod = 0.05\n"
    pages = [f"Frame Number =   {n // 2 + 1}\n{text}" for n in range(6)]
    path = write_described(tmp_path / "a.tif", "", pages)
    assert (labels(path, channel=1), inspect_movie(path).fps) == ([2, 4, 6], 20)


def test_a_plane_that_gets_two_frames_a_turn_has_its_mean_rate(tmp_path):
    text = SLOW + "SI.hFastZ.enable = true\n"
    path = write_described(tmp_path / "a.tif", text, map(page, range(1, 61)))
    assert {frame.fps for frame in read_frames(path, plane=1)} == {10}


@pytest.mark.parametrize("text", ["", header(), "SI.hChannels.channelsActive = 1"])
def test_repeated_frame_numbers_are_channels(tmp_path, text):
    path = write_described(tmp_path / "a.tif", text, [page(n // 2 + 1) for n in range(6)])
    with pytest.warns(MovieWarning, match="on 2 pages"):
        assert labels(path, channel=1) == [2, 4, 6]
    write_described(path, text, [page(1)] * 6)
    assert len(labels(path)) == 6


def test_the_pause_between_two_acquisitions_survives(tmp_path):
    for name, epoch in ("a_1", "2024 1 2 3 59 50.0"), ("a_2", "2024 1 2 4 0 10.5"):
        write_described(tmp_path / f"{name}.tif", header(), [page(n, epoch=epoch) for n in (1, 2)])
    for axes in None, "T":
        times = [frame.time for frame in read_frames(tmp_path, axes=axes)]
        assert times == pytest.approx([0, 1 / 30, 20.5, 20.5 + 1 / 30], abs=1e-5)


@pytest.mark.parametrize(
    ("unit", "seconds"), [("minute", 120), ("Hours", 7200), ("msec", 2e-3), ("\\u00B5s", 2e-6)]
)
def test_imagej_units(tmp_path, unit, seconds):
    metadata = {"axes": "TYX", "finterval": 2.0, "tunit": unit}
    tifffile.imwrite(tmp_path / "a.tif", stack(5), imagej=True, metadata=metadata)
    frame = next(read_frames(tmp_path / "a.tif"))
    assert (1 / frame.fps, frame.time) == (pytest.approx(seconds), None)


def test_an_unknown_unit_gives_no_rate(tmp_path):
    metadata = {"axes": "TYX", "finterval": 2.0, "tunit": "beats"}
    tifffile.imwrite(tmp_path / "a.tif", stack(5), imagej=True, metadata=metadata)
    with pytest.warns(MovieWarning, match="'beats'"):
        assert next(read_frames(tmp_path / "a.tif")).fps is None


def write_timed(path, interval, times):
    pages = [({"FrameIndex": n, "ElapsedTime-ms": time}, n + 1) for n, time in enumerate(times)]
    write_image_stack(path, {"Interval_ms": interval}, pages)


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize("times", [range(0, 500, 50), [n // 4 * 200 for n in range(21)]])
def test_a_rate_that_was_only_asked_for_gives_way(tmp_path, follow, times):
    write_timed(path := tmp_path / "a_MMStack.ome.tif", 1, times)
    with pytest.warns(MovieWarning, match="says 1000 frames a second.*say 20"):
        rates = [frame.fps for frame in read_frames(path, follow=follow, idle=0.01)]
    assert rates == pytest.approx([20] * len(times))


@pytest.mark.parametrize("interval", [0, 50])
def test_a_pause_does_not_change_the_rate(tmp_path, interval):
    write_timed(path := tmp_path / "a_MMStack.ome.tif", interval, [0, 50, 100, 9000, 9050, 9100])
    frames = list(read_frames(path))
    assert (frames[3].time, frames[3].fps) == pytest.approx((9, 20))


def test_whose_rate_a_frame_carries(tmp_path):
    write_scanimage(timed := tmp_path / "a.tif", [(1, 1)])
    write_pages(plain := tmp_path / "b.tif", stack(1))
    for node, fps in [
        (Movie(timed), 30),
        (Movie(timed, fps=30.1), 30.1),
        (Movie(timed, fps=500, pace=True), 30),
        (Movie(plain, fps=500, pace=True), 500),
        (Movie(plain), None),
        (Pictures(plain, fps=500), 500),
    ]:
        assert [frame.fps for frame in sent(node)] == [fps]
    with pytest.warns(MovieWarning, match="rate of 30 a second, and not fps = 15"):
        assert [frame.fps for frame in sent(Movie(timed, fps=15))] == [15]


def test_nwb_planes_keep_their_offsets(tmp_path):
    with h5py.File(tmp_path / "a.nwb", "w") as file:
        file.attrs["nwb_version"] = "2.7"
        file["deep/data"] = stack(2)
        file.create_dataset("deep/starting_time", data=4.25).attrs["rate"] = 2.0
    assert [frame.time for frame in read_frames(tmp_path / "a.nwb")] == [4.25, 4.75]


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}], ids=str)
@pytest.mark.parametrize("follow", [False, True])
def test_a_guess_is_told_on_every_path(tmp_path, options, follow):
    tifffile.imwrite(path := tmp_path / "a.tif", stack(12), **options, metadata={"axes": "ZYX"})
    how = {"follow": follow, "idle": 0.01}
    for read in lambda: labels(path, **how), lambda: sent(Movie(path, **how)):
        with pytest.warns(MovieWarning) as warned:
            assert len(read()) == 12
        assert sum("12 planes and one time point" in str(w.message) for w in warned) == 1


def test_an_aborted_ome_file_says_what_it_lacks(tmp_path):
    pixels = '<Pixels DimensionOrder="XYCZT" SizeC="1" SizeT="{}" SizeZ="1"><TiffData/></Pixels>'
    xml = f"<OME><Image>{pixels}</Image></OME>"
    write_pages(tmp_path / "a.tif", stack(3), description=xml.format(5))
    with pytest.warns(MovieWarning, match="lacks 2 of the images"):
        assert labels(tmp_path / "a.tif") == [1, 2, 3]
    write_pages(tmp_path / "a.tif", stack(3), description=xml.format(10**10))
    with pytest.raises(InputError, match="claims 10000000000 images"):
        labels(tmp_path / "a.tif")


def test_thorimage_previews_are_never_the_movie(tmp_path):
    for letter in "AB":
        write_pages(tmp_path / f"Chan{letter}_Preview.tif", [image(99)])
    with pytest.raises(InputError, match="no TIFF files but previews"):
        labels(tmp_path)
    (raw := tmp_path / "Image_001_001.raw").touch()
    for read in labels, lambda path: labels(path, follow=True), lambda path: sent(Pictures(path)):
        with pytest.raises(InputError, match="ThorImage raw data"):
            read(tmp_path)
    raw.unlink()
    for t in 1, 2:
        write_pages(tmp_path / f"ChanA_001_001_001_00{t}.tif", [image(t)])
    assert labels(tmp_path) == labels(tmp_path / "ChanA*") == [1, 2]
    assert labels(tmp_path / "ChanA_Preview*") == [99]


@pytest.mark.parametrize("still", ["average", "a_thumb_1", "Ch1-16bit-Reference"])
def test_a_still_beside_a_stack_is_left_out(tmp_path, still):
    write_pages(tmp_path / "reference.tif", stack(3))
    write_pages(tmp_path / f"{still}.tif", [image(99)])
    with pytest.warns(MovieWarning, match=f"Left out.*{still}"):
        assert labels(tmp_path) == [1, 2, 3]


def test_stills_are_not_taken_for_the_movie_beside_them(tmp_path):
    for n in 1, 2:
        write_pages(tmp_path / f"snap_{n}.tif", [image(99)])
    (tmp_path / "a.sbx").touch()
    with pytest.raises(InputError, match="Scanbox"):
        labels(tmp_path)
    write_pages(tmp_path / "movie.tif", stack(20))
    with pytest.raises(InputError, match=r"several series \(snap_\*, movie.tif"):
        labels(tmp_path)


def test_an_old_matlab_file_is_named(tmp_path):
    from scipy.io import savemat

    savemat(tmp_path / "a.mat", {"Y": stack(3)})
    with pytest.raises(InputError, match=r"MATLAB file of version 7.*-v7\.3"):
        labels(tmp_path / "a.mat")


@pytest.mark.parametrize("shape", [(10**12, 64, 64), (10**6, 64, 64), (3, 10**6, 10**6)])
@pytest.mark.parametrize("chunks", [None, (1, 64, 64)])
def test_hdf5_that_claims_a_huge_size(tmp_path, shape, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("mov", shape, "u2", chunks=chunks)
        if chunks:
            data[0, :64, :64] = 1
    with pytest.raises(InputError, match=r"^[^\n]*a\.h5 claims [^\n]*$"):
        inspect_movie(tmp_path / "a.h5")


def test_hdf5_frames_that_were_never_written_are_not_made_up(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("mov", (10, 6, 10), "u2", chunks=(1, 6, 10))[:3] = stack(3)
    with pytest.warns(MovieWarning, match="only 30% was written"):
        assert labels(tmp_path / "a.h5") == [1, 2, 3]


@pytest.mark.parametrize("shape", [(10**12, 64, 64), (10**12, 0, 0), (10**18,) * 3, (10**30, 1, 1)])
def test_npy_that_claims_a_huge_size(tmp_path, shape):
    with (tmp_path / "a.npy").open("wb") as file:
        description = {"descr": "<u2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, description)
        file.write(bytes(64))
    with pytest.raises(InputError, match=r"a\.npy (claims|is truncated)"):
        inspect_movie(tmp_path / "a.npy")


def test_tiffs_that_claim_a_huge_size(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", image(1), **GREY, compression="zlib")
    content = path.read_bytes()
    for code, size in (256, 10), (257, 6):
        entry = struct.Struct("<HHII").pack
        content = content.replace(entry(code, 4, 1, size), entry(code, 4, 1, 10**6))
    path.write_bytes(content)
    with pytest.raises(InputError, match="claims frames of 1000000×1000000"):
        inspect_movie(path)
    write_pages(path, stack(2), description="ImageJ=1\nframes=2\nslices=1000000000\n")
    with pytest.raises(InputError, match="1000000000 planes"):
        inspect_movie(path)
