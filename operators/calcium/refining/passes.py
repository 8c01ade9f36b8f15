"""The two passes that give every cell a trace from the first frame."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import Activity, Cells, notice

from ...array_types import Floats, Ints
from ..kernels.patches import overlaps
from ..motion.corrector import Registered
from ..nmf.demixer import STARTUP_BINS, Demixer, frames_per_bin
from ..nmf.footprints import Traces
from ..nmf.light import Light
from ..nmf.seeds import Seed
from ..signals.dff import DeltaF
from ..signals.inference import Inference
from ..signals.oasis import LONGEST_DELAY, Oasis
from .agreement import Agreement, OtherMovie
from .model import HeldModel
from .registration import Reregistration

Replay = Callable[[], Iterable[tuple[NDArray[Any] | None, Activity]]]
_OPENING_BYTES, _OPENING_BINS = 100 << 20, (2 * STARTUP_BINS, 120)
_TEMPLATE_FRAMES = 64
_PRELUDE = 30.0  # seconds
_SAME_PLACE = 0.5  # the cosine between two footprints


def refine_activity(
    movie: Replay,
    cells: Cells,
    fps: float,
    decay: float = 0.5,
    *,
    offset: float | None = None,
    retired: Collection[int] = (),
    piecewise: bool = False,
) -> Iterator[Activity]:
    """Each frame's activity again, with a run's final cells, which have traces from the start.

    `movie()` gives each raw frame with its live `Activity`, and is called twice. A frame that has
    been lost is None, and is flagged. The first pass checks the frames, and the second traces them.

    `offset` is the pixel value of darkness, by default the live run's last. Of `cells`, those that
    are `retired` and lie on another take its values. `piecewise` is for a run that corrected
    bending and did not keep it. Raises InputError if the frames are not those of the run.
    """
    diameter = float(cells.cell_diameter or cells.patches.shape[1] / 2)
    seeds, seed_of = _seeds(cells, retired)
    settings = frames_per_bin(fps, decay), diameter, decay, bool(cells.one_photon), piecewise
    passes = _Passes(movie, cells.image.shape, seeds, seed_of, *settings)
    found = passes.survey(offset)
    delay = min(max(round(decay * fps), 2), LONGEST_DELAY)  # nothing waits for these spikes
    inference = Inference(DeltaF(fps), Oasis(fps, decay, delay))
    for traces, live in _primed(passes.trace(found), inference, round(_PRELUDE * fps)):
        yield inference(traces, (live.time, live.clock, fps))


@dataclass(frozen=True)
class _Survey:
    """What the first pass has learned."""

    opening: list[Floats]
    """The first bins."""
    unbent: list[Registered]
    """The first frames whose bending the live run corrected."""
    start: int
    """How many frames came before the first that is of use."""
    offset: float


@dataclass(frozen=True)
class _Passes:
    """The movie and the settings that both passes use."""

    movie: Replay
    shape: tuple[int, ...]
    seeds: list[Seed]
    seed_of: Ints
    frames_per_bin: int
    diameter: float
    decay: float
    one_photon: bool
    piecewise: bool

    def survey(self, given: float | None) -> _Survey:
        room = int(np.clip(_OPENING_BYTES // (4 * np.prod(self.shape)), *_OPENING_BINS))
        agreement, opening, last_offset = Agreement(), list[Floats](), None
        model, unbent, start, usable, unused = None, list[Registered](), 0, 0, 0
        for count, (frame, live, begins) in enumerate(self._registered()):
            if begins:
                model = self._model(find_new=False)
                demixer = Demixer(self.frames_per_bin, light=Light(given))
                opening, unbent, start, unused = [], [], count, usable
            last_offset = last_offset if live.offset is None else live.offset
            if model is None or frame.flagged:
                continue
            usable += 1
            if live.bending is not None and len(unbent) < min(room, _TEMPLATE_FRAMES):
                unbent.append(frame)
            agreement.add(demixer.demix(frame), live)
            if (image := demixer.bin(frame)) is not None:
                model.add(image)
                demixer.footprints = model.footprints
                if len(opening) < room:
                    opening.append(image.copy())
        agreement.judge()
        if model is None or len(opening) < STARTUP_BINS // 2:
            raise OtherMovie(f"only {usable - unused} of its frames are of use")
        model.learn()
        demixer.footprints = model.footprints
        if unused:
            notice(f"{unused} frames at the start proved to be dark or lit, and are now flagged.")
        known = (each for each in (given, last_offset, demixer.offset) if each is not None)
        return _Survey(opening, unbent, start, next(known))

    def trace(self, survey: _Survey) -> Iterator[tuple[Traces, Activity]]:
        # Other sources come and go as they do live. Held for the whole movie, they are so many that
        # they take the cells' light.
        model = self._model(find_new=True)
        while survey.opening:  # backwards, so that the background is settled at the first frame
            model.add(survey.opening.pop())
        model.learn()
        demixer = Demixer(self.frames_per_bin, model.footprints, Light(survey.offset))
        for count, (frame, live, _) in enumerate(self._registered(survey.unbent)):
            frame = replace(frame, flagged=True, hidden=None) if count < survey.start else frame
            yield demixer.demix(frame), live
            if (image := demixer.bin(frame)) is not None:
                model.add(image)
                demixer.footprints = model.footprints

    def _model(self, find_new: bool) -> HeldModel:
        settings = self.diameter, self.decay, self.one_photon, find_new
        return HeldModel(self.seeds, self.seed_of, *settings)

    def _registered(
        self, unbent: Sequence[Registered] = ()
    ) -> Iterator[tuple[Registered, Activity, bool]]:
        register = Reregistration(self.shape, self.diameter, self.piecewise, unbent)
        for pixels, live in self.movie():
            if pixels is not None and pixels.shape != self.shape:
                raise OtherMovie(f"its frames have the shape {pixels.shape}, not {self.shape}")
            yield register(pixels, live), live, register.begins


def _seeds(cells: Cells, retired: Collection[int]) -> tuple[list[Seed], Ints]:
    """With the number of each id's seed, or -1 if its footprint is unknown."""
    ids, corners, patches = cells.ids, cells.corners, cells.patches
    if cells.silent_ids is not None:
        assert cells.silent_corners is not None and cells.silent_patches is not None
        ids = np.concatenate([ids, cells.silent_ids])
        corners = np.concatenate([corners, cells.silent_corners])
        patches = np.concatenate([patches, cells.silent_patches])
    norms, is_retired = np.linalg.norm(patches, axis=(1, 2)), np.isin(ids, [*retired])
    # Two footprints on one cell would share its light out between them.
    stands_for = np.where(norms > 0, np.arange(len(ids)), -1)
    first, second, products = overlaps(corners.astype(np.int64), patches.astype(np.float32))
    cosines = products / (norms[first] * norms[second]).clip(1e-30)
    for n in np.argsort(-cosines):
        kept, other = sorted((first[n], second[n]), key=lambda row: (is_retired[row], row))
        is_free = stands_for[kept] == kept and stands_for[other] == other
        if is_free and is_retired[other] and cosines[n] > _SAME_PLACE:
            stands_for[stands_for == other] = kept
    rows = np.unique(stands_for[stands_for >= 0])
    seed_of = np.full(ids.max(initial=-1) + 1, -1, np.int64)
    seed_of[ids] = np.where(stands_for < 0, -1, np.searchsorted(rows, stands_for))
    return [_as_seed(corners[row], patches[row]) for row in rows], seed_of


def _as_seed(corner: Ints, patch: Floats) -> Seed:
    rows, columns = np.flatnonzero(patch.any(1)), np.flatnonzero(patch.any(0))
    box = patch[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return int(corner[0] + rows[0]), int(corner[1] + columns[0]), box


def _primed(
    stream: Iterator[tuple[Traces, Activity]], inference: Inference, frames: int
) -> Iterator[tuple[Traces, Activity]]:
    """Show `inference` the first frames backwards, so that it knows rest and noise at the start."""
    held, usable = [], list[Traces]()
    for traces, live in stream:
        held.append((traces, live))
        if not traces.flagged:
            usable.append(traces)
            if len(usable) >= frames:
                break
    for traces in reversed(usable):
        inference(traces)
    for n, (blank, live) in enumerate(itertools.takewhile(lambda pair: pair[0].flagged, held)):
        about = {name: getattr(blank, name) for name in ("index", "shift", "confidence", "bending")}
        held[n] = replace(usable[0], flagged=True, hidden=None, **about), live
    return itertools.chain(held, stream)
