"""The per-frame path, with its images, footprints and traces' state kept on the GPU."""

import copy
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from ranvier.pipeline import Activity

from ...array_types import Floats, Ints
from ...numba_tools.cuda import Mirror
from ...numba_tools.kernels import compile_kernels
from ..artefacts.hints import Hint
from ..kernels import motion_kernels, noise_kernels, warp_kernels
from ..kernels.frame_operations import DeviceImage, FrameOps
from ..kernels.trace_kernels import with_rows
from ..motion.corrector import MotionCorrector
from ..nmf.demixer import Demixer
from ..nmf.footprints import Footprints
from ..path import FramePath
from ..signals.inference import UNTIMED, Inference, When
from . import cell_kernels, frame_kernels
from .cell_kernels import DFF, NEWEST, TABLE_ROWS
from .frame_operations import CudaFrameOps


class _Problem:
    """One version of the footprints, on the GPU."""

    def __init__(self, footprints: Footprints) -> None:
        problem, up = footprints._demixing, cuda.to_device
        self._count, self._limits = len(problem.patches), (problem.hold, problem.tolerance)
        self._shapes = up(problem.corners), up(problem.patches)
        self._texture, self._at_rest = up(problem.texture), up(problem.at_rest)
        self._squares = cuda.device_array((*problem.squares, 4), np.float32)
        self._targets, solution = (cuda.device_array(len(problem.order), np.float32) for _ in "ab")
        starts, columns, gram, diagonal = map(up, problem.matrix)
        lengths = np.diff(problem.starts)[problem.order]
        # Places past a row's end are never read.
        places = problem.starts[problem.order] + np.arange(lengths.max())[:, None]
        neighbours = up(problem.columns.take(places, mode="clip"))
        entries = neighbours, up(problem.gram.take(places, mode="clip"))
        self._sweep = *entries, up(lengths), diagonal, up(problem.order), up(problem.groups)
        self._solution = solution
        # A kernel takes no empty array.
        levels = up(footprints._levels if self._count else np.zeros((3, 1), np.float32))
        solved = solution, self._targets
        self.cells = up(footprints._rows), starts, columns, gram, diagonal, levels, *solved
        """The first arguments of `read_cells`."""

    def solve(self, image: DeviceImage) -> None:
        squares, targets = self._squares, self._targets
        if self._count:
            cell_kernels.project.blocks(self._count)(image, *self._shapes, targets)
        cell_kernels.weigh_squares.blocks(squares.size // 4)(image, self._texture, squares)
        given = squares, self._at_rest, targets, self._count, *self._limits
        cell_kernels.descend.blocks(1)(*self._sweep, *given, self._solution)


class CudaPath(FramePath):
    """The path on a GPU. The CPU steers the search for the shift, by a few sums that come back."""

    def __init__(self, motion: MotionCorrector, demixer: Demixer, inference: Inference) -> None:
        compile_kernels(frame_kernels, cell_kernels, motion_kernels.summits, warp_kernels.field_at)
        compile_kernels(noise_kernels)
        importlib.import_module("scipy.fft")
        super().__init__(*_moved(motion, demixer, CudaFrameOps(), cuda.to_device), inference)
        self._count = len(inference.dff)
        self._shares = cuda.to_device(inference.oasis._constants[2])
        self._hold(demixer.readings(), inference, self._count)
        if demixer.footprints is not None:
            self.update(demixer.footprints)

    def __call__(
        self, pixels: NDArray[Any], index: int = 0, when: When = UNTIMED, hint: Hint | None = None
    ) -> tuple[Activity, Floats | None]:
        frame, inference = self.motion(pixels, index, hint), self.inference
        table = self._table.device
        footprints, hidden = self.demixer.footprints_for(frame), self.demixer.hidden(frame)
        if footprints and len(footprints._rows):
            known, self._count = self._count, len(footprints._rows)
            self._hide(hidden)
            self._problem.solve(frame.pixels)
            about = self._is_hidden.device, known, self.demixer.offset, inference.delta_f._block
            cell_kernels.read_cells.over(self._count)(
                *self._problem.cells, *about, *self._dff_state, table
            )
        unseen = self._count, int(not footprints), self._is_hidden.device
        fall, penalty, _ = inference.oasis._constants
        cell_kernels.deconvolve.over(self._count)(
            *unseen, fall, penalty, self._shares, *self._spike_state, table
        )
        pulled = self._table.pull()[:, : self._count].copy()
        traces = self.demixer.traces(frame, pulled[:DFF], hidden)
        return inference.activity(traces, when, *pulled[DFF:]), self.demixer.bin(frame)

    def _hide(self, ids: Ints | None) -> None:
        mask = self._is_hidden.host
        if ids is not None or mask.any():
            mask[:] = False
            if ids is not None:
                mask[ids] = True
            self._is_hidden.push()

    def update(self, footprints: Footprints) -> None:
        self.demixer.footprints, self._problem = footprints, _Problem(footprints)
        if len(footprints._rows) > self._table.host.shape[1]:
            self._hold(*self._release(), len(footprints._rows))

    def on_host(self) -> FramePath:
        motion, demixer = _moved(self.motion, self.demixer, FrameOps(), lambda a: a.copy_to_host())
        demixer._last, inference = self._release()
        return FramePath(motion, demixer, inference)

    def _hold(self, last: Floats, inference: Inference, ids: int) -> None:
        """Put the traces' state on the GPU, with room for that many ids and as many again."""
        room, delta_f, oasis = max(2 * ids, 1), inference.delta_f, inference.oasis
        states = *delta_f._with_room(0), oasis._state, oasis._pools
        state, ring, spike_state, pools = (cuda.to_device(with_rows(part, room)) for part in states)
        self._dff_state, self._spike_state = (state, ring), (spike_state, pools)
        self._table = Mirror((TABLE_ROWS, room), np.float32)
        self._table.host[:] = 0
        self._table.host[: DFF + 1, : self._count] = np.vstack([last, inference.dff])
        self._table.push()
        self._is_hidden = Mirror((room,), np.bool_)
        self._is_hidden.host[:] = False
        self._is_hidden.push()

    def _release(self) -> tuple[Floats, Inference]:
        """What `_hold` takes, as of now."""
        delta_f, oasis = copy.copy(self.inference.delta_f), copy.copy(self.inference.oasis)
        delta_f._state, delta_f._ring, oasis._state, oasis._pools = (
            part.copy_to_host()[: self._count] for part in (*self._dff_state, *self._spike_state)
        )
        table = self._table.pull()[:, : self._count].copy()
        oasis.newest = table[NEWEST]
        return table[:DFF], Inference(delta_f, oasis, table[DFF])


def _moved(
    motion: MotionCorrector,
    demixer: Demixer,
    ops: FrameOps,
    move: Callable[[DeviceImage], DeviceImage],
) -> tuple[MotionCorrector, Demixer]:
    """Shallow copies whose images lie in the memory of other operations."""
    demixer = copy.copy(demixer)
    demixer._ops, demixer._sum = ops, None if demixer._sum is None else move(demixer._sum)
    return motion._on(ops, move), demixer
