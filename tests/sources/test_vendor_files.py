"""The public collection of awkward and real recordings, each against its stated reading."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

from ranvier.pipeline import InputError
from ranvier.sources import MovieWarning, inspect_movie, read_frames
from ranvier.sources.formats.scanimage import parse_scan


def sums(frames):
    return [np.nansum(frame.pixels, dtype=np.float64) for frame in frames]


def check_case(path, case):
    if case.get("ambiguous"):
        with pytest.raises(InputError, match=r"RGB.*samples"):
            inspect_movie(path)
        assert sums(read_frames(path, axes="T")) == case["channel0_sums"]
        return
    frames = []
    if words := case.get("error_must_name"):
        with pytest.raises(InputError) as caught:
            frames.extend(read_frames(path))
        assert all(word in str(caught.value) for word in words)
    elif words := case.get("warning_must_name"):
        with pytest.warns(MovieWarning) as warned:
            frames.extend(read_frames(path))
        assert all(word in str(warned[0].message) for word in words)
    else:
        frames.extend(read_frames(path))
    assert sums(frames) == case["channel0_sums"]
    assert all(frame.pixels.dtype == np.dtype(case["dtype"]) for frame in frames)
    info = inspect_movie(path)
    assert (info.frames, info.channels, info.planes) == (
        case["frames"],
        case["channels"],
        case["planes"],
    )
    assert ([info.height, info.width], info.dtype) == (case["shape"], case["dtype"])
    assert all(word in " ".join(info.notes) for word in words or ())
    if "rate_hz" in case:
        assert info.fps == pytest.approx(case["rate_hz"])
    if "channel1_sums" in case:
        assert sums(read_frames(path, channel=1)) == case["channel1_sums"]
    for plane, expected in enumerate(case.get("channel0_sums_by_plane", ())):
        assert sums(read_frames(path, plane=plane)) == expected
    if "frame_numbers" in case:
        assert [frame.index + 1 for frame in frames] == case["frame_numbers"]
        assert [frame.time for frame in frames] == case["timestamps_s"]


def test_every_awkward_case(shared_data, tmp_path, subtests):
    maker = shared_data / "recordings" / "make_cases.py"
    subprocess.run([sys.executable, maker, tmp_path], check=True, capture_output=True)
    cases = json.loads((tmp_path / "cases.json").read_text(encoding="utf-8"))
    assert len(cases) >= 18
    for name, case in cases.items():
        with subtests.test(name):
            check_case(tmp_path / case["path"], case)


@pytest.mark.filterwarnings("ignore:The header says 21 planes", "ignore:Without PrairieView")
def test_every_real_file(shared_data, subtests):
    real = shared_data / "recordings" / "real"
    listed = json.loads((real / "manifest.json").read_text(encoding="utf-8"))["datasets"]
    for entry in [entry for entry in listed if "frames" in entry]:
        with subtests.test(entry["path"]):
            path = real / entry["path"]
            info = inspect_movie(path)
            for key in ("frames", "channels", "planes", "height", "width", "dtype"):
                assert getattr(info, key) == entry[key], key
            assert info.fps == pytest.approx(entry["frame_rate_hz"])
            assert (info.positions, info.missing) == (entry.get("positions", 1), 0)
            for key in ("channel", "position"):
                for number, total in enumerate(entry.get(f"first_frame_sum_per_{key}", ())):
                    assert sums(read_frames(path, **{key: number}))[0] == total
            if "channel_names" in entry:
                assert list(info.channel_names) == list(map(str, entry["channel_names"]))
            if "timestamps_s" in entry:
                times = [frame.time for frame in read_frames(path)]
                assert times == pytest.approx(entry["timestamps_s"])


def test_known_formats_that_are_not_read_are_named(shared_data):
    more = shared_data / "recordings/more"
    for path in "thorimage", "thorimage/Experiment.xml", "thorimage/Image_0001_0001.raw":
        with pytest.raises(InputError, match="ThorImage raw data"):
            inspect_movie(more / path)
    for folder in "scanbox", "inscopix", "nikon", "zeiss", "video":
        with pytest.raises(InputError, match=f"(?i)is an? {folder}"):
            inspect_movie(more / folder)


def test_a_real_scanimage_header_with_stale_settings(shared_data):
    header = shared_data / "recordings/real/scanimage/header_only/example_metadata.txt.gz"
    scan = parse_scan(gzip.decompress(header.read_bytes()).decode())
    assert (scan.channels, scan.planes, scan.flyback, scan.fps) == (("1",), 1, 0, 30.0119)
