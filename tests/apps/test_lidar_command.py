import json
import signal
import socket
import threading

import laspy
import numpy as np
import pytest
from command_kit import ranvier
from points_kit import free_port, street, vlp16_packets, write_kitti

from ranvier.apps.points import training
from ranvier.operators.points import BoxTracker, fit_boxes
from ranvier.pipeline import Cloud
from ranvier.pipeline.testing import drive
from ranvier.sinks import CloudResults


def lidar(source, out, *options):
    return ranvier("lidar", source, "--engine", "inline", "--out", out, *options)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_folder_with_a_moving_car_an_empty_scan_and_a_damaged_one(tmp_path):
    out = tmp_path / "out"
    for n in range(5):
        points, truth = street(lambda x, y: 0.1 * x, car_at=n, reach=10)
        points[0] = np.nan
        write_kitti(tmp_path / f"{n}.bin", points[:0] if n == 2 else points)
    (tmp_path / "3.bin").write_bytes(bytes(100))
    assert "3.bin cannot be read: it is cut short" in lidar(tmp_path, out, "--rate", 5)
    counts = [summary(out)[key] for key in ("scans_in", "scans_out", "dropped", "tracks")]
    assert counts == [5, 4, 1, 1]
    with np.load(out / "4.npz") as last, np.load(out / "2.npz") as empty:
        assert last["ground"].dtype == bool
        assert (last["ground"] == truth)[1:].all()
        assert np.array_equal(last["cluster"], np.where(truth, -1, 0))
        assert np.allclose(last["velocities"], [[5, 0, 0.5]], atol=0.2)
        assert empty["ground"].shape == empty["cluster"].shape == (0,)
    assert (out / "birds_eye.png").stat().st_size > 20_000
    assert "earlier run" in lidar(tmp_path, out)


def test_a_live_sensor(tmp_path):
    port, done = free_port(), threading.Event()

    def spin():
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sensor:
            for packet in vlp16_packets(10_000):
                if done.wait(0.001):
                    return
                sensor.sendto(packet, ("127.0.0.1", port))

    sender = threading.Thread(target=spin)
    sender.start()
    try:
        assert not lidar(f"udp://:{port}", tmp_path, "--scans", 2)
    finally:
        done.set()
        sender.join()
    assert summary(tmp_path)["scans_out"] == len(list(tmp_path.glob("*.npz"))) == 2
    assert summary(tmp_path)["packets"]["received"] > 2


def test_weights_are_trained_and_then_used(tmp_path):
    for seed in (0, 1):
        points, truth = street(reach=6, seed=seed, car_at=1)
        las = laspy.create(point_format=6)
        las.xyz = points[::2]
        las.classification = np.where(truth, 2, 6)[::2]
        las.write(tmp_path / f"tile{seed}.las")
    model, out = tmp_path / "model", tmp_path / "out"
    options = "--hold-out", "tile1", "--minutes", 0.02, "--cpu-time", "--out", model
    assert not ranvier("train-point-segmenter", tmp_path, *options)
    assert summary(model)["tiles"] == ["tile0"]
    assert not lidar(tmp_path / "tile1.las", out, "--weights", model / "weights.npz")
    with np.load(out / "tile1.npz") as result:
        found, truth = result["category"] == 0, truth[::2]
    scored = summary(model)["held_out"]["tile1"]["iou"]["ground"]
    assert scored == pytest.approx((found & truth).sum() / (found | truth).sum())


def test_ctrl_c_ends_training_after_a_whole_step_and_keeps_the_weights(tmp_path, monkeypatch):
    class Interrupted:
        def __init__(self, *_):
            self.steps = 0

        def step(self, progress):
            self.steps += 1
            if self.steps == 3:
                signal.raise_signal(signal.SIGINT)
            return 0.5

    monkeypatch.setattr(training, "PointTrainer", Interrupted)
    write_kitti(tmp_path / "a.bin", np.eye(3))
    assert ranvier("train-point-segmenter", tmp_path / "a.bin", "--out", tmp_path) == 0
    told = summary(tmp_path)
    assert (told["ended"], told["completed"], told["steps"]) == ("interrupted", False, 3)
    assert (tmp_path / "weights.npz").exists()


def test_bad_input_is_named(tmp_path):
    out, scan = tmp_path / "out", tmp_path / "a.bin"
    assert "holds no point cloud file" in lidar(tmp_path, out)
    assert "a.bin does not exist" in lidar(scan, out)
    assert "is no address" in lidar("udp:2368", out)
    write_kitti(scan, np.eye(3))
    assert "for a live sensor" in lidar(scan, out, "--idle", 1)
    assert "not a saved point segmenter" in lidar(scan, out, "--weights", scan)
    assert "no classification field" in ranvier("train-point-segmenter", scan, "--out", out)
    assert summary(out)["ended"] == "failed" and lidar(scan, out) == 0


def test_the_writer_stays_in_its_folder_and_overwrites_nothing(tmp_path):
    cloud = Cloud(np.eye(3, dtype=np.float32), name="../a")
    tracks = BoxTracker()(fit_boxes(cloud, [0, 0, -1]))
    with drive(CloudResults(tmp_path, fields=())) as driver:
        driver.feed(clouds=cloud, tracks=tracks)
        assert (tmp_path / "a.npz").exists()
        with pytest.raises(ValueError, match=r"a\.npz is there already"):
            driver.feed(clouds=cloud, tracks=tracks)
    cloud = Cloud(cloud.points, {"origin": np.zeros(3)})
    writer = CloudResults(tmp_path / "b", fields=("origin",))
    with pytest.raises(ValueError, match="origin would replace"), drive(writer) as driver:
        driver.feed(clouds=cloud, tracks=tracks)
