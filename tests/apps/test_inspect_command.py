import json

import pytest
from command_kit import ranvier
from movie_kit import publishing, stack, write_scanimage

KEYS = "frames", "channels", "planes", "height", "width", "dtype", "fps"


def seen(capsys, *arguments):
    assert ranvier("inspect", "--json", *arguments) == 0
    found = json.loads(capsys.readouterr().out)
    return [found[key] for key in KEYS]


def test_a_damaged_movie_is_described_with_its_damage(tmp_path, capsys):
    path = tmp_path / "a.tif"
    pages = [(n, 1) for n in (1, 1, 2, 2, 4, 4, 5)]
    write_scanimage(path, pages, hChannels__channelSave="[1;3]")
    path.write_bytes(path.read_bytes()[:-9])
    assert seen(capsys, path) == [3, 2, 1, 6, 10, "uint16", 30]
    assert seen(capsys, path, "--axes", "TZ3") == [2, 1, 3, 6, 10, "uint16", 10]
    assert ranvier("inspect", path) == 0
    said = capsys.readouterr()
    assert "3 (1 more were lost)" in said.out and "1: '3'" in said.out
    assert "a.tif is truncated" in said.err


def test_a_camera(capsys, monkeypatch):
    monkeypatch.setenv("PYTEST_RUNNING", "1")
    found = seen(capsys, "micromanager:demo", "--exposure", 0.1, "--property", "Camera.Binning=2")
    assert found[1:6] == [1, 1, 256, 256, "uint16"] and 0 < found[6] <= 10


def test_a_stream(capsys):
    with publishing(stack(5, 2)) as address:
        assert seen(capsys, address) == [5, 1, 2, 6, 10, "uint16", 20]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a.tif"], "a.tif: there is no such file"),
        (["a.tif", "--exposure", 1], "--exposure does not apply to a movie"),
        (["rig.cfg", "--axes", "T"], "--axes does not apply to a Micro-Manager camera"),
        (["rig.cfg"], "rig.cfg: there is no such file"),
        (["rig.cfg", "--property", "Camera.Binning"], "needs a value"),
    ],
)
def test_bad_input_gets_one_line(arguments, words):
    assert words in ranvier("inspect", *arguments)
