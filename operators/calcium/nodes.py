"""The algorithms as nodes: Register -> Demix -> InferSpikes, and LearnCells beside Demix."""

import copy
import dataclasses
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity, Cells, Frame, Input, Node, Output, on
from ranvier.pipeline.payload import hand_over

from ..gpu import Device, check_device
from ..kernels import Floats, compile_kernels
from . import (
    background_kernels,
    component,
    demix_kernels,
    filters,
    motion_kernels,
    patches,
    shapes,
    trace_kernels,
    warp_kernels,
)
from .demixer import Demixer, frames_per_bin
from .dff import DeltaF
from .footprints import Footprints, Traces
from .inference import Inference
from .motion import MotionCorrector, Registered
from .nmf import BinLearner
from .oasis import Oasis
from .path import FramePath


class _Wrapper(Node):
    """A node whose whole state is one algorithm, which also vets the parameters."""

    def _make(self) -> Any:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self._make()

    def snapshot(self) -> Any:
        return self._algorithm

    def restore(self, state: Any) -> None:
        self._algorithm = copy.deepcopy(state)  # a payload's arrays are read-only


class Register(_Wrapper):
    """Corrects motion. See `MotionCorrector`."""

    cell_diameter: float = 12.0
    max_shift: int = 48
    piecewise: bool = False
    frames = Input[Frame]()
    registered = Output[Registered]()

    def _make(self) -> MotionCorrector:
        return MotionCorrector(self.cell_diameter, self.max_shift, self.piecewise)

    def setup(self) -> None:
        self._algorithm = self._make()
        self._algorithm._compile()

    @on(frames)
    def correct(self, frame: Frame) -> None:
        registered = self._algorithm(frame.pixels, frame.index)
        self.registered.send(dataclasses.replace(registered, pixels=hand_over(registered.pixels)))


class Demix(_Wrapper):
    """Sends each frame's traces, and bins for `LearnCells`, whose footprints feed back."""

    fps: float
    decay: float = 0.5
    repeatable: bool = False
    """Apply each update at a fixed frame, and wait for it if need be. For files, not cameras."""
    registered = Input[Registered]()
    footprints = Input[Footprints]()
    traces = Output[Traces]()
    bins = Output[Floats]()

    def _make(self) -> Demixer:
        return Demixer(frames_per_bin(self.fps, self.decay))

    def setup(self) -> None:
        compile_kernels(demix_kernels, motion_kernels.blend, warp_kernels.field_at)
        self._algorithm = self._make()

    @on(footprints)
    def update(self, footprints: Footprints) -> None:
        self._algorithm.footprints = footprints

    @on(registered)
    def demix(self, frame: Registered) -> None:
        self.traces.send(self._algorithm.demix(frame))
        _send_bin(self, self._algorithm, self._algorithm.bin(frame))


class LearnCells(_Wrapper):
    """Finds, refines, merges and retires cells. Give it a process of its own. See `OnlineNMF`."""

    cell_diameter: float = 12.0
    masks: NDArray[Any] | None = None
    find_new: bool = True
    exact_snapshots: bool = True
    """Without, a restart keeps every cell but forgets what the latest bins left unexplained.
    That is most of a snapshot, up to 100 MB a second, whose shipping delays a live loop."""
    bins = Input[Floats]()
    footprints = Output[Footprints](retain=True)
    cells = Output[Cells](retain=True)

    def _make(self) -> BinLearner:
        return BinLearner(self.cell_diameter, self.masks, self.find_new)

    def is_background(self) -> bool:
        return True

    def setup(self) -> None:
        compile_kernels(background_kernels, component, demix_kernels, filters, patches, shapes)
        importlib.import_module("scipy.sparse")
        self._algorithm = self._make()

    def snapshot(self) -> Any:
        state = copy.copy(self._algorithm)
        if state.learner is not None and not self.exact_snapshots:
            state.learner = copy.copy(state.learner)
            state.learner.ring = state.learner.ring[:, :0, :0]
        return state

    def restore(self, state: Any) -> None:
        super().restore(state)
        if (learner := self._algorithm.learner) is not None and not learner.ring.size:
            shape = len(learner.ring), *learner.background.resting.shape
            learner.ring = np.zeros(shape, np.float32)

    @on(bins)
    def learn(self, image: Floats) -> None:
        footprints = self._algorithm.learn(image)
        if footprints is None:
            self.footprints.mark()
        else:
            self.footprints.send(footprints)
            self.cells.send(self._algorithm.learner.cells())


class InferSpikes(_Wrapper):
    """Adds ΔF/F and spikes to the traces. See `DeltaF` and `Oasis`."""

    fps: float
    decay: float = 0.5
    delay: int = 2
    traces = Input[Traces]()
    activity = Output[Activity]()

    def _make(self) -> Inference:
        return Inference(DeltaF(self.fps), Oasis(self.fps, self.decay, self.delay))

    def setup(self) -> None:
        compile_kernels(trace_kernels)
        self._algorithm = self._make()

    @on(traces)
    def infer(self, traces: Traces) -> None:
        self.activity.send(self._algorithm(traces))


class ExtractActivity(_Wrapper):
    """`Register`, `Demix` and `InferSpikes` in one node, which is quicker, on the CPU or a GPU."""

    fps: float
    cell_diameter: float = 12.0
    decay: float = 0.5
    repeatable: bool = False
    """As in `Demix`."""
    max_shift: int = 48
    piecewise: bool = False
    delay: int = 2
    device: Device = "cpu"
    frames = Input[Frame]()
    footprints = Input[Footprints]()
    activity = Output[Activity]()
    bins = Output[Floats]()

    def _make(self) -> FramePath:
        check_device(self.device)
        motion = MotionCorrector(self.cell_diameter, self.max_shift, self.piecewise)
        return FramePath.of(motion, self.fps, self.decay, self.delay)

    def setup(self) -> None:
        self._algorithm = self._make().on(self.device)

    def snapshot(self) -> Any:
        return self._algorithm.on_host()

    def restore(self, state: FramePath) -> None:
        self._algorithm = copy.deepcopy(state).on(self.device)

    @on(footprints)
    def update(self, footprints: Footprints) -> None:
        self._algorithm.update(footprints)

    @on(frames)
    def extract(self, frame: Frame) -> None:
        activity, image = self._algorithm(frame.pixels, frame.index)
        self.activity.send(activity)
        _send_bin(self, self._algorithm.demixer, image)


def _send_bin(node: Demix | ExtractActivity, demixer: Demixer, image: Floats | None) -> None:
    if image is not None:
        node.bins.send(image)
        if node.repeatable:
            node.footprints.expect(demixer.lag)
