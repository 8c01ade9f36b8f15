import json

import pytest
import torch
from command_kit import ranvier
from numba import cuda
from points_kit import street, write_kitti

from ranvier.apps import stages
from ranvier.apps.games import learning, playing
from ranvier.apps.games.player import Player
from ranvier.apps.options import Launch
from ranvier.operators.budget import Budget


def set_gpu(monkeypatch, is_there):
    for library in (torch.cuda, cuda):
        monkeypatch.setattr(library, "is_available", lambda: is_there)


@pytest.mark.parametrize(
    "command",
    [
        *("atari pong", "play pong", "agents secret", "segment a.png", "lidar a.bin"),
        *("train-segmenter .", "train-point-segmenter a.las", "calcium a.tif"),
    ],
)
def test_a_missing_gpu_is_refused_before_anything_starts(command, tmp_path, monkeypatch):
    set_gpu(monkeypatch, False)
    refusal = ranvier(*command.split(), "--device", "cuda", "--out", tmp_path / "out")
    assert "the device is cuda, but" in refusal
    assert not (tmp_path / "out").exists()


def test_the_summary_says_what_auto_chose(tmp_path, monkeypatch):
    set_gpu(monkeypatch, False)
    write_kitti(tmp_path / "a.bin", street(reach=2)[0])
    options = "--device", "auto", "--segment", "--engine", "inline", "--out", tmp_path
    assert ranvier("lidar", tmp_path / "a.bin", *options) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["device"], summary["segmenter_device"]) == ("cpu", "cpu")


class Launched(Exception):
    pass


def test_the_games_graphs_reserve_one_gpu_between_their_processes(tmp_path, monkeypatch):
    def launch(graph, **_):
        raise Launched(graph)

    set_gpu(monkeypatch, True)
    monkeypatch.setattr(stages, "launch", launch)
    on_gpu, player = stages.Stages(Launch(), device="auto"), Player("pong", tmp_path / "e.npz")
    for start in (
        lambda: learning.learn_state("pong", Budget(1), on_gpu, decode=True),
        lambda: playing.train_policy(player, tmp_path / "p.npz", Budget(1), on_gpu),
    ):
        with pytest.raises(Launched) as launched:
            start()
        nodes = [
            each for each in launched.value.args[0]._nodes.values() if hasattr(each.node, "device")
        ]
        assert {each.node.device for each in nodes} == {"cuda"}
        assert [*{each.process: each.gpus for each in nodes}.values()] == [0.5, 0.5]
