import numpy as np
import pytest

from ranvier.operators.points import (
    Crop,
    FindClusters,
    FindGround,
    SegmentPoints,
    VoxelGrid,
    segmenter,
)
from ranvier.operators.points.segmenter import PointSegmenter
from ranvier.operators.points.training import class_ious, true_labels
from ranvier.pipeline import Cloud, InputError
from ranvier.pipeline.testing import drive
from ranvier.sources import read_clouds

NODES = [Crop(max_range=5.0), VoxelGrid(), FindGround(), FindClusters(), SegmentPoints()]


def through(node, cloud):
    with drive(node) as driver:
        driver.feed(clouds=cloud)
        return driver.take("out")[0]


@pytest.mark.parametrize("node", NODES, ids=lambda node: type(node).__name__)
def test_nodes_pass_empty_scans(node):
    for xyz in (np.empty((0, 3)), np.full((2, 3), np.nan), [[1, 2, 3]]):
        assert len(through(node, Cloud.from_xyz(xyz, {"intensity": np.ones(len(xyz))}))) <= len(xyz)


def test_fields_follow_their_points():
    xyz = np.add([[np.nan, 0, 0], [0, 0, 0], [0.1, 0, 0], [5, 0, 0]], (770500, 6277500, 0))
    cloud = Cloud.from_xyz(xyz, {"row": np.arange(4)})
    assert through(VoxelGrid(1.0), cloud).fields["row"].tolist() == [1, 3]
    assert through(Crop(low=(770500.05, 0.0, -1.0)), cloud).fields["row"].tolist() == [2, 3]
    with pytest.raises(InputError, match="has no range"):
        through(Crop(max_range=3.0), cloud)


def test_shipped_weights_on_the_tile_left_out(shared_data, monkeypatch):
    (tile,) = read_clouds(shared_data / "lidar/open/ign_lidarhd/77055_627760.laz")
    labels = PointSegmenter.load()(tile.points)
    assert min(class_ious(labels, true_labels(tile)).values()) > 0.85
    monkeypatch.setattr(segmenter, "_PIECE", 40.0)
    strip = tile.points[tile.points[:, 1] > np.percentile(tile.points[:, 1], 70)]
    in_pieces = PointSegmenter.load()(strip)
    monkeypatch.undo()
    assert (in_pieces == PointSegmenter.load()(strip)).mean() > 0.995


def test_the_segmenter_reads_a_made_up_town():
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (16_000, 3)) * (14, 14, 0.02)
    truth = np.zeros(len(points), int)
    is_roof = (np.abs(points[:, :2] + 5) < 5).all(axis=1)
    is_crown = (np.hypot(*(points[:, :2] - 7).T) < 3.5) & (random.random(len(points)) < 0.8)
    points[is_roof, 2] += 6 - 0.3 * np.abs(points[is_roof, 0] + 5)
    points[is_crown, 2] += random.uniform(4, 8, is_crown.sum())
    truth[is_roof], truth[is_crown], points[0], truth[0] = 2, 1, np.nan, -1
    cloud = Cloud.from_xyz(points)
    labels = through(SegmentPoints(), cloud).fields["category"]
    assert labels[0] == -1
    assert min(class_ious(labels, truth).values()) > 0.9
