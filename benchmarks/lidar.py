"""Voxel grid, ground and clusters on KITTI scans, against their peers on one thread.

    python benchmarks/lidar.py ../shared/lidar/noncommercial/kitti_seq

Needs the `benchmarks` extra. The calls of a step alternate, and each peer gets its input in the
form that suits it best, prepared off the clock.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pypatchworkpp
import small_gicp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from threadpoolctl import threadpool_limits

from ranvier.operators.points import find_clusters, find_ground, voxel_grid

GROUND = [40, 44, 48, 49, 60, 72]


def medians(calls, repeats):
    times = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - began)
    return {name: 1e3 * np.median(each[1:]) for name, each in times.items()}


def scipy_clusters(points):
    pairs = cKDTree(points, balanced_tree=False).query_pairs(0.5, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(points),) * 2)
    return connected_components(links, directed=False)[1]


def f1(mask, labels):
    mask, truth = mask[labels > 1], np.isin(labels[labels > 1], GROUND)
    return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())


def measure(path, patchwork, repeats):
    rows = np.fromfile(path, "<f4").reshape(-1, 4)
    points = rows[:, :3].copy()
    columns, gicp_cloud = np.asfortranarray(rows), small_gicp.PointCloud(points.astype(float))
    ground = find_ground(points).mask
    patchwork.estimateGround(columns)
    peer_ground = np.zeros(len(points), bool)
    peer_ground[patchwork.getGroundIndices()] = True
    objects = voxel_grid(points[~ground], 0.2).centroids
    ours, theirs = find_clusters(objects, min_points=1), scipy_clusters(objects)
    assert len(set(zip(ours, theirs, strict=True))) == ours.max() + 1 == theirs.max() + 1

    steps = {
        "voxel grid": (
            lambda: voxel_grid(points, 0.2),
            lambda: small_gicp.voxelgrid_sampling(gicp_cloud, 0.2, num_threads=1),
        ),
        "ground": (lambda: find_ground(points), lambda: patchwork.estimateGround(columns)),
        "clusters": (lambda: find_clusters(objects, min_points=1), lambda: scipy_clusters(objects)),
    }
    print(f"{path.name}: {len(points)} points, {len(objects)} voxels to cluster")
    total = np.zeros(2)
    for name, calls in steps.items():
        own, peer = medians(dict(enumerate(calls)), repeats).values()
        total += own, peer
        print(f"  {name:11}{own:6.2f} ms, peer {peer:6.2f} ms: {own / peer:.2f} of its time")
    print(f"  together   {total[0]:6.2f} ms, peers {total[1]:5.2f} ms: {total[1] / total[0]:.1f}×")
    if path.with_suffix(".label").exists():
        labels = np.fromfile(path.with_suffix(".label"), "<u4") & 0xFFFF
        scores = f1(ground, labels), f1(peer_ground, labels), f1(points[:, 2] < -1.4, labels)
        print("  ground F1 {:.3f}, Patchwork++ {:.3f}, z < -1.4 {:.3f}".format(*scores))
        x, y = points[:, 0], points[:, 1]
        for name, lift in ("30% slope", 0.3 * x), ("hills", 2 * np.sin(x / 8) * np.cos(y / 11)):
            bent = points + np.float32([0, 0, 1]) * lift[:, None]
            print(f"    on {name}: {f1(find_ground(bent).mask, labels):.3f}")
        beam = np.cumsum(np.r_[0, np.diff(np.arctan2(y, x) % (2 * np.pi)) < -5])
        kept = beam % 4 == 0
        print(f"    every fourth beam: {f1(find_ground(points[kept]).mask, labels[kept]):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--scans", type=int, default=3)
    options = parser.parse_args()
    with threadpool_limits(1):
        for scan in sorted(options.folder.glob("*.bin"))[: options.scans]:
            measure(scan, pypatchworkpp.patchworkpp(pypatchworkpp.Parameters()), options.repeats)
