import runpy
from types import SimpleNamespace

import numpy as np
from conftest import ROOT
from cuda_kit import simulated
from numba import cuda

from ranvier.operators.points import FindClusters, VoxelGrid, voxel_cuda, voxel_grid
from ranvier.pipeline import Cloud
from ranvier.pipeline.testing import drive

HOLES = np.array([[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 1e30]], np.float32)


def assert_as_on_the_cpu(points, size):
    for ours, theirs in zip(
        voxel_grid(points, size), voxel_grid(points, size, "cuda"), strict=True
    ):
        np.testing.assert_array_equal(theirs, ours, strict=True)


@simulated
def test_the_kernels_give_the_cpu_s_voxels_in_its_order():
    # A GPU's new memory holds anything.
    cuda.device_array = lambda shape, kind: cuda.to_device(np.full(shape, 77, kind))
    rng = np.random.default_rng(0)
    spread = rng.normal(0, 3, (85, 3)).astype(np.float32)  # as full as the table gets
    on_faces = rng.integers(-4, 4, (100, 3)) * np.float32(0.1)
    for points in (spread, on_faces.astype(np.float32), HOLES, HOLES[:0]):
        assert_as_on_the_cpu(points, 0.1)
    mixed = rng.permutation(np.vstack([HOLES, spread, spread + np.float32(0.1)]))
    assert_as_on_the_cpu(mixed, 2.0)
    runpy.run_path(ROOT / "benchmarks/gpu_others.py")["parity"]("voxel grid, scan", small=True)

    # The simulator's threads keep nearly in order. A GPU's may take the last point first.
    voxel_cuda.range = lambda *limits: range(*limits)[:: -1 if len(limits) == 3 else 1]
    assert_as_on_the_cpu(mixed, 2.0)

    for kind, settings in (VoxelGrid, [2.0]), (FindClusters, [1.5, 3]):
        clouds, calls, assign = [], [], voxel_cuda._assign
        voxel_cuda._assign = lambda *given, c=calls, f=assign: c.append(given) or f(*given)
        for device in ("cpu", "auto"):
            with drive(kind(*settings, device=device)) as driver:
                driver.feed(clouds=Cloud(mixed, {"row": np.arange(len(mixed))}))
                clouds += driver.take("out")
        assert len(calls) == 2  # in setup(), and for the cloud
        np.testing.assert_equal(vars(clouds[1]), vars(clouds[0]))


def test_points_are_divided_as_exactly_as_on_the_cpu(monkeypatch):
    """An approximate division would put a point on a voxel's face into its neighbour."""
    hopper = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: hopper)
    kernel = voxel_cuda._locate
    ptx, _ = cuda.compile_ptx(kernel.function, kernel.signature, cc=(9, 0))
    assert ptx.count("div.rn.f32") >= 3
    assert ".ftz" not in ptx
