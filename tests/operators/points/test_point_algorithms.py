import numpy as np
import pytest
from points_kit import block, flat, street
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ranvier.operators.points import (
    BoxTracker,
    crop,
    find_clusters,
    find_ground,
    fit_boxes,
    voxel_grid,
)
from ranvier.pipeline import Boxes, Cloud, InputError
from ranvier.sources import read_clouds

HOLES = np.float32([[np.nan, 0, 0], [0, np.inf, 0], [1, 1, np.nan], [0, 0, -np.inf]])


def scatter(seed, count=800):
    return np.random.default_rng(seed).normal(0, 2, (count, 3)).astype(np.float32)


def test_crop_agrees_with_numpy():
    points = np.vstack([scatter(0), HOLES])
    ranges = np.linalg.norm(points, axis=1)
    expected = (points >= (-1, -2, -3)).all(1) & (points <= 2).all(1) & (ranges > 1) & (ranges < 3)
    inside = crop(points, low=(-1, -2, -3), high=(2, 2, 2), min_range=1, max_range=3)
    assert np.array_equal(inside, expected)
    assert crop(points).sum() == 800
    with pytest.raises(InputError, match="low below high"):
        crop(points, low=(1, 1, 1), high=(0, 2, 2))


def test_voxels_agree_with_numpy_despite_nan_and_strays():
    points = np.vstack([scatter(1), np.float32([[3e9, 0, 0]])])
    voxels = voxel_grid(np.vstack([HOLES, points]), 0.7)
    keys = np.floor(points / np.float32(0.7))
    _, first, owners, counts = np.unique(keys, True, True, True, axis=0)
    means = np.array([points[owners == k].mean(0) for k in range(len(first))])
    order = np.argsort(first)
    assert voxels.owners.tolist() == [-1] * 4 + np.argsort(order)[owners].tolist()
    assert np.array_equal(voxels.counts, counts[order])
    assert np.allclose(voxels.centroids, means[order], atol=1e-5)


def test_map_coordinates_are_refused_rather_than_rounded():
    with pytest.raises(InputError, match="subtract an origin"):
        voxel_grid([[770500.01, 6277500.02, 20.0]], 0.1)


@pytest.mark.parametrize("tolerance", [0.2, 0.4, 0.6, 1.0, 1.7])
def test_clusters_are_the_connected_components(tolerance):
    points = scatter(int(10 * tolerance), 1200)
    _, expected = connected_components(cdist(points, points) <= tolerance)
    is_kept = np.bincount(expected)[expected] >= 3
    labels = find_clusters(np.vstack([points, HOLES]), tolerance=tolerance, min_points=3)
    assert np.array_equal(labels >= 0, np.r_[is_kept, [False] * 4])
    pairs = set(zip(labels[:-4][is_kept], expected[is_kept], strict=True))
    assert len(pairs) == labels.max() + 1 == len(set(expected[is_kept]))


@pytest.mark.parametrize("yaw", [0.0, 0.5, -1.1, 1.4])
def test_a_box_lies_along_the_two_sides_of_a_car(yaw):
    along = np.linspace(0, 1, 50)
    outline = np.r_[4 * along - 2 - 1j, -2 + 2j * along - 1j] * np.exp(1j * yaw)
    xyz = np.column_stack([outline.real, outline.imag, np.r_[along, along]])
    boxes = fit_boxes(Cloud.from_xyz(np.add(xyz, (770510, 6277520, 0))), np.zeros(100))
    assert np.allclose(boxes.centres, [[770510, 6277520, 0.5]], rtol=0, atol=0.06)
    assert np.allclose(boxes.sizes, [[4, 2, 1]], atol=0.1)
    assert boxes.yaws[0] == pytest.approx(yaw, abs=0.03)


@pytest.mark.parametrize(
    "terrain",
    [flat, lambda x, y: 0.3 * x - 0.3 * y + 40, lambda x, y: 1.5 * np.sin(x / 5) * np.cos(y / 7)],
    ids=["flat", "slope", "hills"],
)
def test_ground_follows_the_terrain(terrain):
    points, truth = street(terrain)
    ground = find_ground(points)
    assert ground.mask[truth].mean() > 0.99
    assert ground.mask[~truth].mean() < 0.01
    heights = points[:, 2] - terrain(points[:, 0], points[:, 1])
    assert np.percentile(np.abs(ground.height - heights), 95) < 0.1


def test_a_wide_roof_is_not_ground():
    points, _ = street(reach=30)
    is_roof = (np.abs(points[:, :2] + 10) < 14).all(axis=1)
    points[is_roof, 2] += 5
    ground = find_ground(points)
    assert not ground.mask[is_roof].any()
    assert ground.mask[points[:, 2] < 0.1].mean() > 0.99


def test_ground_survives_echoes_holes_and_far_strays():
    points, truth = street()
    echoes = block(np.random.default_rng(0), (-8, 0, -5), (1.5, 1.5, 1), 30)
    strays = [[2e7, 0, 0], [0, -1e30, 0], [0, 0, -1e30]]
    ground = find_ground(np.vstack([points, echoes, HOLES, strays]).astype(np.float32))
    assert ground.mask[: truth.sum()].mean() > 0.995
    assert not ground.mask[truth.sum() : -3].any()
    assert np.isnan(ground.height[-7:-3]).all()


def test_a_long_cloud_has_no_seams():
    points = block(np.random.default_rng(0), (0, 0, 0), (2500, 4, 0.03), 60_000)
    points[:, 2] += 0.1 * points[:, 0]
    assert find_ground(points).mask.all()


def test_ground_on_labelled_kitti_scans(shared_data):
    folder = shared_data / "lidar/noncommercial/kitti_seq"
    for name in ("000000", "000001", "000002"):
        (cloud,) = read_clouds(folder / f"{name}.bin")
        labels = np.fromfile(folder / f"{name}.label", "<u4") & 0xFFFF
        found = find_ground(cloud.points).mask[labels > 1]
        truth = np.isin(labels[labels > 1], [40, 44, 48, 49, 60, 72])
        assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.955


def boxes_at(index, *places, time=None):
    centres = np.array([(x, y, 0.0) for x, y in places]).reshape(-1, 3)
    ones = np.ones(len(places), np.float32)
    return Boxes(
        centres, np.outer(ones, ones[:1].repeat(3)).reshape(-1, 3), ones, ones, index, time
    )


def test_tracks_keep_their_ids_through_a_crossing_and_a_lost_scan():
    tracker = BoxTracker()
    for n in [0, 1, 2, 3, 4, 5, 8, 9, 10]:
        places = [(n - 4.5, 0.1), (4.5 - n, -0.1)][:: -1 if n % 2 else 1]
        tracks = tracker(boxes_at(n, *places))
        assert tracks.ids.tolist() == ([1, 0] if n % 2 else [0, 1])
        assert np.isnan(tracks.velocities).all() == (n == 0)
    assert np.allclose(tracks.velocities, [[10, 0, 0], [-10, 0, 0]])


def test_a_track_outlasts_a_short_absence_only():
    tracker, ids = BoxTracker(memory=2), []
    for n, is_seen in enumerate([1, 1, 0, 0, 1, 0, 0, 0, 1]):
        tracks = tracker(boxes_at(n, *[(n, 0)] * is_seen, time=100 + 0.5 * n))
        ids += tracks.ids.tolist()
        if n == 4:
            assert np.allclose(tracks.velocities, [[2, 0, 0]])
    assert ids == [0, 0, 0, 1]
