"""The CUDA path against the CPU's, under the simulator. It is slow, so the frames are tiny."""

import copy
import dataclasses
import os
import re
import subprocess
import sys

import numpy as np
import one_photon_tissue
import pytest
from calcium_kit import film
from conftest import ROOT
from cuda_kit import simulated
from numpy.testing import assert_allclose

from ranvier.operators.calcium import ActivityExtractor, ExtractActivity
from ranvier.operators.calcium.extractor import on_device
from ranvier.operators.calcium.kernels.frame_operations import FrameOps
from ranvier.operators.calcium.motion.template import tiles
from ranvier.pipeline import Frame, Notice
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.testing import drive

SHAPE = 17, 22
IN_COUNTS = "traces", "fluorescence", "neuropil", "offset"  # they run to hundreds


def assert_alike(on_gpu, on_cpu):
    for name, expected in vars(on_cpu).items():
        if expected is None or isinstance(expected, str):
            assert getattr(on_gpu, name) == expected
        else:
            slack = 0.1 if name in IN_COUNTS else 1e-3
            assert_allclose(getattr(on_gpu, name), expected, atol=slack, err_msg=name)


@simulated
def test_every_pass_matches():
    from numba.cuda import to_device

    from ranvier.operators.calcium.cuda.frame_operations import CudaFrameOps

    random, cpu, gpu = np.random.default_rng(0), FrameOps(), CudaFrameOps()
    image, other = random.random((2, *SHAPE), np.float32)
    for dtype, low in [("u2", 32000), (">i2", -900), ("u1", 0), ("i4", 70000), ("f8", 0)]:
        pixels = (low + image * (200 if dtype == "u1" else 2000)).astype(dtype)
        held, *measures = gpu.take(pixels)
        assert_allclose(gpu.on_host(held), pixels, rtol=1e-6)
        assert_allclose(measures, cpu.take(pixels)[1:], rtol=1e-4)
    boxes = tiles(SHAPE, 1, 3)
    boxes[:, 4:] = (0, 0), (5, -9), (-3, 20)
    sums = gpu.correlate(to_device(image), 0.5, to_device(other), boxes)
    assert_allclose(sums, cpu.correlate(image, 0.5, other, boxes), atol=1e-4)
    field = np.float32(random.normal(size=(2, 2, 3)) + np.reshape((2.3, -4.6), (2, 1, 1)))
    for name, *arguments in [
        ("resample", image, -2.25, 3.6, other, np.empty_like(image)),
        ("warp", image, field, other, np.empty_like(image)),
        ("warp", image, -field, other, np.empty_like(image)),
        ("blend", other.copy(), 0.5, image, 2.0),
        ("blend", other * np.nan, 0.0, image, 2.0),
        ("taper_difference", image, other.copy(), 3),
    ]:
        held = [to_device(a.copy()) if np.shape(a) == SHAPE else a for a in arguments]
        getattr(cpu, name)(*arguments)
        getattr(gpu, name)(*held)
        for ours, theirs in zip(held, arguments, strict=True):
            if np.shape(theirs) == SHAPE:
                assert_allclose(gpu.on_host(ours), theirs, atol=1e-4, err_msg=name)
    assert_allclose(gpu.on_host(gpu.blur(to_device(image), 1)), cpu.blur(image, 1), atol=1e-5)


@simulated
def test_the_node_carries_on_from_the_cpus_state_and_hands_its_own_back():
    frames, learned = film(140, 26, 4, 7).frames, ActivityExtractor(10, 7)
    for pixels in frames[:127]:
        learned(pixels)
    full = learned._path.demixer.footprints
    assert len(full._rows) >= 3
    # More ids than there is room for, of which one was merged and one is no longer tracked.
    rows = np.array([*full._rows, *full._rows, 0, -1])
    grown = dataclasses.replace(full, _rows=rows, _centres=np.float32(rows[:, None] * [1, 2]))
    steps = [{"frames": Frame(pixels, index)} for index, pixels in enumerate(frames[127:136])]
    steps[4:4] = [{"footprints": grown}, {"frames": Frame(np.full((26, 26), np.nan))}]
    with (
        drive(ExtractActivity(10, 7)) as cpu,
        drive(ExtractActivity(10, 7, device="cuda")) as gpu,
    ):
        for driver in cpu, gpu:
            driver.node.restore(learned._path)
        for number, step in enumerate(steps):
            cpu.feed(**step)
            gpu.feed(**step)
            if number in (0, 7):  # the first is in the middle of a template's rebuild
                gpu.node.restore(pack(gpu.node.snapshot()).frozen().unpack())
        expected, bins = cpu.take("activity"), cpu.take("bins")
        for pair in zip(gpu.take("activity"), expected, strict=True):
            assert_alike(*pair)
        assert_allclose(gpu.take("bins"), bins, atol=0.1)
    assert bins and expected[4].flagged and np.nanmax([a.spikes.max() for a in expected[:4]]) > 0


@simulated
def test_a_one_photon_movie_gives_the_cpus_results():
    settings = one_photon_tissue.Settings(size=28, frames=104, diameter=7, rate=0.5, vessels=0)
    truth = one_photon_tissue.simulate(settings)
    cpu = ActivityExtractor(10, 7, masks=truth.footprints[:4] > 0.4, one_photon=True)
    for pixels in truth.movie[:100]:
        cpu(pixels)
    gpu = on_device(copy.deepcopy(cpu._path), "cuda")
    for pixels in truth.movie[100:]:
        expected = cpu._path(pixels)[0]
        assert_alike(gpu(pixels)[0], expected)
    assert cpu._path.demixer.footprints._demixing.one_photon and expected.traces.max() > 10


@simulated
def test_a_view_with_no_cells_left():
    frames, cpu = np.random.default_rng(0).normal(200, 8, (51, 16, 16)), ActivityExtractor(10, 7)
    frames += 5 * np.arange(16)  # noise alone would be flagged as darkness
    for pixels in frames[:49]:
        cpu(pixels)
    none, gpu = cpu._path.demixer.footprints, on_device(copy.deepcopy(cpu._path), "cuda")
    assert not len(none._light)
    assert gpu(frames[49])[0].traces.shape == (0,)
    gpu.update(dataclasses.replace(none, _rows=np.array([-1]), _centres=np.zeros((1, 2), "f4")))
    assert np.isnan(gpu(frames[50])[0].traces).tolist() == [True]


@simulated
def test_a_piecewise_start_matches():
    frames = film(3, 40, 4, 7, warp=1.0).frames[:, :20]
    cpu = ActivityExtractor(10, 7, piecewise=True)
    gpu = ActivityExtractor(10, 7, piecewise=True, device="auto")
    assert type(gpu._path).__name__ == "CudaPath"
    for pixels in frames:
        assert_alike(gpu(pixels), cpu(pixels))
    assert_allclose(gpu._path.on_host().motion._mean, cpu._path.motion._mean, atol=0.1)


def test_the_parity_script_needs_no_ray_and_no_install(tmp_path):
    for name in "ray zmq msgspec typer tifffile imagecodecs skimage ranvier".split():
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on a bare GPU machine')")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--small", "calcium"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"\| calcium \| small, [1-4] cells \|", done.stdout)


@simulated
def test_the_node_takes_time_and_rate_from_the_frames():
    pixels = np.random.default_rng(0).random(SHAPE) + np.arange(SHAPE[1])
    with drive(ExtractActivity(cell_diameter=7, device="cuda")) as gpu:
        gpu.feed(frames=Frame(pixels, 0, 2.5, 1.0))
        (activity,) = gpu.take("activity")
        assert (activity.time, activity.clock, activity.fps) == (2.5, "instrument", 1)
        assert len(gpu.take("bins")) == 1


@simulated
def test_a_lit_band_hides_the_same_cells():
    frames, cpu = film(140, 40, 4, 7).frames[:, :24].copy(), ActivityExtractor(10, 7)
    for pixels in frames[:130]:
        cpu(pixels)
    frames[131:133, 4:10] += 1000
    gpu, hidden = on_device(copy.deepcopy(cpu._path), "cuda"), []
    for index in range(130, 134):
        expected = cpu._path(frames[index])[0]
        assert_alike(gpu(frames[index])[0], expected)
        hidden.append(expected.hidden is not None)
        if index == 131:
            gpu = on_device(copy.deepcopy(pack(gpu.on_host()).frozen().unpack()), "cuda")
    assert hidden == [False, True, True, False]


@simulated
def test_bending_is_found_in_the_same_frame():
    frames, cpu = film(60, 80, 6, 7, warp=1.0).frames[:, :40], ActivityExtractor(10, 7)
    with pytest.warns(Notice, match="The tissue bends"):
        for index, pixels in enumerate(frames):
            before = copy.deepcopy(cpu._path)
            if (expected := cpu(pixels, index)).warp is not None:
                break
    with pytest.warns(Notice, match="The tissue bends"):
        assert_alike(on_device(before, "cuda")(pixels, index)[0], expected)
