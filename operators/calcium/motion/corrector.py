"""Motion correction against a template that is learned from the frames themselves."""

import copy
import functools
import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ranvier.pipeline import InputError, notice
from ranvier.pipeline.model.parameters import require_positive

from ...array_types import Floats
from ...numba_tools.kernels import compile_kernels
from ..artefacts import profile_kernels
from ..artefacts.border import Border
from ..artefacts.counts import count_fault
from ..artefacts.darkness import Darkness, is_featureless
from ..artefacts.hints import Hint
from ..artefacts.rows import Rows, stretches, widened
from ..artefacts.screen import BEGINNING, NARROWEST, Finding, Screen
from ..artefacts.steps import Steps
from ..kernels import filters, motion_kernels, warp_kernels
from ..kernels.frame_operations import DeviceImage, FrameOps
from ..kernels.optics import is_one_photon
from .bending import Bending
from .depth import DepthWatch
from .probe import BendingProbe
from .registered import Registered as Registered
from .scan_offset import ScanOffset
from .screening import LEAST_SEEN, Taken, place_screened
from .template import Match, Template, bands, some_of, tiles

SMALLEST_SIDE = 16
_MEMORY = 1200  # frames in the template's mean
_REBUILD_EVERY, _COUNTS_EVERY = 128, 256
_CLEAR_PEAK = 6.0  # noise alone does not reach this many standard deviations in a wide search
_AMPLE_PEAK = 200.0  # places a frame to about a fiftieth of a pixel
_TALL_BAND = 128  # rows
_RECENT_EVERY, _RECENT_WEIGHT = 3, 0.15  # about as much noise as a bin has
_FADE = 0.03
_BLURRED_WEIGHT = 8  # frames, that the mean counts for once it is known to be of bent ones


@dataclass(eq=False)
class MotionCorrector:
    """Registers frames to a template that it learns from them. Call it with each in turn.

    Rows that a stimulus has lit or a gate has blanked are filled in and named in `hidden`. A frame
    with too few others is flagged.

    >>> scene = np.random.default_rng(0).random((64, 64))
    >>> correct = MotionCorrector()
    >>> _ = correct(scene)
    >>> np.round(correct(np.roll(scene, (3, -2), (0, 1))).shift).tolist()
    [-3.0, 2.0]

    Raises InputError for a frame that is not 2-D, is under 16 pixels a side, or changes size.
    """

    cell_diameter: float = 12.0
    """In pixels. Detail much coarser than this is ignored, since activity changes it."""
    max_shift: int = 48
    """In pixels, and never more than 40% of the shorter side."""
    piecewise: bool | None = None
    """Whether to undo bending too, in tiles of about two cell diameters. By default that begins
    once the tissue is seen to bend."""
    _ops = FrameOps()
    _mean: DeviceImage = field(default=None, init=False, repr=False)
    _draft: DeviceImage = field(default=None, init=False, repr=False)
    _bending: Bending | None = field(default=None, init=False, repr=False)
    _template: Template | None = field(default=None, init=False, repr=False)
    _learned: int = field(default=0, init=False, repr=False)
    _position: tuple[float, float] = field(default=(0.0, 0.0), init=False, repr=False)
    _doubt: float = field(default=0.0, init=False, repr=False)
    _restlessness: float = field(default=0.0, init=False, repr=False)
    _usual_peak: float = field(default=0.0, init=False, repr=False)
    _screen: Screen | None = field(default=None, init=False, repr=False)
    _probe: BendingProbe | None = field(default=None, init=False, repr=False)
    _scan: ScanOffset | None = field(default=None, init=False, repr=False)
    _depth: DepthWatch | None = field(default=None, init=False, repr=False)
    _recent: DeviceImage = field(default=None, init=False, repr=False)
    _darkness: Darkness | None = field(default=None, init=False, repr=False)
    _border: Border | None = field(default=None, init=False, repr=False)
    _steps: Steps | None = field(default=None, init=False, repr=False)
    _is_one_photon: bool = field(default=False, init=False, repr=False)
    _is_first: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        require_positive(cell_diameter=self.cell_diameter, max_shift=self.max_shift)

    def __call__(
        self, pixels: NDArray[Any], index: int = 0, hint: Hint | None = None
    ) -> Registered:
        """`hint` is "lit" for a frame that a pulse of light may have reached, which is then judged
        more strictly, and "bad" for one that is to be flagged whatever it shows."""
        self._check_shape(pixels.shape)
        ops, self._is_first = self._ops, False
        if hint == "bad":
            return self._flagged(index)
        raw, pixels = pixels, self._mended(pixels, index)
        frame = Taken(*ops.take(pixels))
        if not frame.noise > 0:
            return self._flagged(index)
        pixels = ops.pixels_on_host(pixels, frame.image)
        if self._template is not None and self._must_begin_again(self._template, pixels, frame):
            was_in_use = self._darkness is None
            self._template, self._learned, self._usual_peak = None, 0, 0.0
            self._position, self._steps = (0.0, 0.0), None
            return replace(self(raw, index, hint), starts_over=was_in_use)
        confidence, hidden, is_first = 1.0, None, self._template is None
        if self._template is None:
            self._begin(pixels)
        else:
            frame, match, hidden = self._place(self._template, pixels, frame, index, hint == "lit")
            if match is None:
                return self._flagged(index)
            peak = match.strength / frame.noise
            expected = peak / _share_seen(hidden)
            self._usual_peak += (expected - self._usual_peak) / min(self._learned, 20)
            confidence = min(peak / self._usual_peak, 1.0) if peak else 0.0
            self._follow(match, peak, float(self._template.sharpnesses[-1]))
            if self._probe is not None and self._probe.is_due(self._learned):
                self._watch_for_bending(self._probe, self._template, frame, index)
            if self._bending is not None:
                self._bend(self._bending, self._template, *frame)
        moved = ops.output(pixels.shape)
        if self._bending is None:
            ops.resample(frame.image, *self._position, self._mean, moved)
        else:
            places = self._bending.field + np.array(self._position, np.float32)[:, None, None]
            ops.warp(frame.image, places, self._mean, moved)
        assert self._border is not None
        inside = self._border.cover(moved, moved if is_first else self._mean, self._position)
        hidden = self._fill(moved, hidden)
        if starts_over := self._screen is not None and self._screen.began_badly:
            self._learned, self._recent = 0, None
        weight = self._learn(moved)
        if self._darkness is not None:
            # A scene with no coarse features proves itself by moving, as no fixed pattern does.
            has_moved = self._usual_peak > 2 * _CLEAR_PEAK and min(map(abs, self._position)) > 1
            if not has_moved and self._darkness.goes_on(pixels, frame.noise):
                return self._flagged(index)
        self._is_first, self._darkness = self._darkness is not None or self._learned == 1, None
        self._watch(pixels, frame.noise, weight, index)
        is_due = self._learned % _COUNTS_EVERY == 20 and hidden is None
        fault = count_fault(pixels, frame.noise) if is_due else None
        return self._registered(moved, confidence, False, index, hidden, starts_over, inside, fault)

    def _watch(self, pixels: NDArray[Any], noise: float, weight: float, index: int) -> None:
        """The checks that begin with the first frame that is of use."""
        self._depth = self._depth or DepthWatch(self.cell_diameter)
        self._depth.watch(self._ops, self._mean, weight, index)
        if self._screen is None:
            if pixels.shape[1] >= NARROWEST:
                self._screen = Screen.of(pixels, self._position, noise)
        elif self._screen.frames in (2, 16):
            mean = self._ops.on_host(self._mean)[None]
            self._is_one_photon = is_one_photon(mean, self.cell_diameter, 0.0)
            self._screen.expect_surges(self._is_one_photon)

    def _mended(self, pixels: NDArray[Any], index: int) -> NDArray[Any]:
        """A raw frame without its border, its scan's offset, and any step in its light."""
        if self._border is None or self._scan is None or self._steps is None:
            self._border, self._steps = self._border or Border(), self._steps or Steps()
            self._scan = self._scan or ScanOffset()
        pixels = self._border.remove(pixels, self._template is None, index)
        return self._steps.undo(self._scan(pixels))

    def _mended_again(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The last frame as it was resampled, for a caller that moves it elsewhere."""
        assert self._border and self._scan and self._steps
        return self._steps.undo(self._scan.undo(self._border.filled(pixels)))

    def _begin(self, pixels: NDArray[Any]) -> None:
        self._darkness = Darkness() if is_featureless(pixels) else None
        self._bending = Bending.of(pixels.shape, self.cell_diameter) if self.piecewise else None
        self._screen = self._recent = self._depth = None
        if self.piecewise is None:
            self._probe = BendingProbe.of(pixels.shape, self.cell_diameter)

    def _resize(self, cell_diameter: float) -> None:
        """Watch for bending as for cells of this size. Tiles that are in use stay as they are."""
        if self._probe is None or self._template is None:
            return
        if probe := BendingProbe.of(self._mean.shape, cell_diameter):
            self.cell_diameter, self._probe = cell_diameter, probe
            probe.use(self._ops, self._template.pattern, self._mean)

    def _began_with(self, flagged: bool) -> bool:
        """Whether the last frame began a template, and so fixed where cells will be found."""
        return self._is_first and not flagged

    def _must_begin_again(self, template: Template, pixels: NDArray[Any], frame: Taken) -> bool:
        """Whether the light has come on, on all of the frame or on a part that was a border."""
        border, is_dark = self._border, self._darkness is not None
        if self._learned <= BEGINNING and border is not None and border.has_opened(pixels.shape):
            return True
        if not is_dark and self._usual_peak >= _CLEAR_PEAK:
            return False
        rise = (frame.level - self._ops.level(self._mean)) / frame.noise
        if rise <= (1 / 8 if is_dark else 1) or is_featureless(pixels):
            return False
        # A flash over a scene leaves it in sight, while a camera's darkness is another scene.
        return is_dark or self._locate(template, *frame).strength < _CLEAR_PEAK * frame.noise

    def _place(
        self, template: Template, pixels: NDArray[Any], frame: Taken, index: int, is_hinted: bool
    ) -> tuple[Taken, Match | None, Rows | None]:
        """The frame without its artefacts, where it lies if it is of use, and its hidden rows."""
        match, screen, steps = self._clear_match(template, frame, 1.0), self._screen, self._steps
        if screen is None or steps is None:
            return frame, match, None
        noise, locate = frame.noise, functools.partial(self._clear_match, template)
        frame, match, finding = place_screened(
            self._ops, screen, locate, pixels, frame, match, self._position, is_hinted
        )
        if match is not None and finding.seen >= LEAST_SEEN:
            screen.learn(finding, index)
            steps.let_go(noise)
            return frame, match, finding.hidden
        if finding.seen < LEAST_SEEN:
            self._hold(screen, steps, finding, noise, index, is_hinted)
        return frame, None, finding.hidden

    def _hold(
        self, screen: Screen, steps: Steps, finding: Finding, noise: float, index: int, hinted: bool
    ) -> None:
        """Take a frame that is lit or dark all over, which may be the light from now on."""
        if finding.is_lit():
            screen.learn(finding, index)
        else:
            screen.skip(finding)

        def template() -> Floats:
            mean = self._ops.on_host(self._mean)
            return profile_kernels.take_profile(mean, 0, 0, screen.starts, screen.usual)

        if noisier := steps.hold(finding.profile, noise, screen.usual, template, index, hinted):
            screen.expect_noise(max(noisier, 1))
            self._usual_peak /= noisier

    def _clear_match(self, template: Template, frame: Taken, seen: float) -> Match | None:
        """None if the frame is blank or shows another scene."""
        usual = self._usual_peak * seen
        match = self._locate(template, *frame, seen)
        is_lost = match.strength < min(_CLEAR_PEAK, usual / 4) * frame.noise
        return None if is_lost and self._usual_peak > 2 * _CLEAR_PEAK else match

    def _fill(self, moved: DeviceImage, hidden: Rows | None) -> Rows | None:
        """Put what they last showed into the hidden rows, and those that resampling mixed in."""
        ops = self._ops
        if hidden is not None:
            if self._recent is None:  # a movie without artefacts is spared its upkeep
                self._recent = ops.zeros(moved.shape)
                ops.blend(self._recent, 0, self._mean, 1)
            bent = (
                0 if self._bending is None else round(float(np.abs(self._bending.field[0]).max()))
            )
            hidden = widened(hidden, 2 + bent)
            for first, last in stretches(hidden):
                # Held for long, one moment's noise and activity would pass for a cell.
                ops.blend(self._recent[first:last], 1 - _FADE, self._mean[first:last], _FADE)
                ops.blend(moved[first:last], 0, self._recent[first:last], 1)
        if self._recent is not None and self._learned % _RECENT_EVERY == 0:
            ops.blend(self._recent, 1 - _RECENT_WEIGHT, moved, _RECENT_WEIGHT)
        return hidden

    def _on(self, ops: FrameOps, move: Callable[[DeviceImage], DeviceImage]) -> Self:
        """A shallow copy whose images lie in the memory of other operations."""
        other = copy.copy(self)
        other._ops = ops
        # Frames are screened on the CPU, wherever they go next.
        compile_kernels(filters, profile_kernels, motion_kernels.joint_summit, motion_kernels.moved)
        other._mean, other._draft, other._recent = (
            None if image is None else move(image)
            for image in (self._mean, self._draft, self._recent)
        )
        if template := self._template:
            other._template = replace(template, pattern=move(template.pattern))
        return other

    def _compile(self) -> None:
        compile_kernels(filters, motion_kernels, profile_kernels)
        compile_kernels(*[warp_kernels] * (self.piecewise is not False))
        importlib.import_module("scipy.fft")  # left until now, as the launcher does without

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) != 2 or min(shape) < SMALLEST_SIDE:
            raise InputError(
                f"a frame must be 2-D and at least {SMALLEST_SIDE} pixels a side, "
                f"not of shape {shape}"
            )
        if self._mean is None:
            self._mean = self._ops.zeros(shape)
        if shape != self._mean.shape:
            raise InputError(f"the frames changed size from {self._mean.shape} to {shape}")

    def _registered(
        self, pixels: DeviceImage, confidence: float, flagged: bool, index: int, *artefacts: Any
    ) -> Registered:
        shift = 0.0 - self._position[0], 0.0 - self._position[1]
        warp = None if self._bending is None else 0 - self._bending.field
        return Registered(pixels, shift, confidence, flagged, index, warp, None, None, *artefacts)

    def _flagged(self, index: int) -> Registered:
        pixels = self._ops.output(self._mean.shape)
        self._ops.blend(pixels, 0, self._mean, 1)
        return self._registered(pixels, 0.0, True, index)

    def _locate(
        self, template: Template, image: DeviceImage, level: float, noise: float, seen: float = 1.0
    ) -> Match:
        limit = min(int(self.max_shift), int(0.4 * min(image.shape)))
        if self._bending is not None:  # the peak of a bent frame is smeared unless it is unbent
            template.boxes[:, 4:] = self._bending.field.reshape(2, -1).T.round()
        near = template.climb(self._ops, image, level, self._position, limit)
        if self._learned > 4 and near.strength > 0.6 * seen * self._usual_peak * noise:
            return near
        far = template.search(self._ops, image, level, limit)
        return far if far.strength > max(_CLEAR_PEAK * noise, 1.3 * near.strength) else near

    def _watch_for_bending(
        self, probe: BendingProbe, template: Template, frame: Taken, index: int
    ) -> None:
        if size := probe.measure(self._ops, template.pattern, frame, self._position):
            self._probe, self._bending = None, Bending.of(self._mean.shape, self.cell_diameter)
            self._template = self._next_template(template.pattern)
            self._learned = min(self._learned, _BLURRED_WEIGHT)
            notice(
                f"The tissue bends by about {size:.1f} pixels. That is corrected from frame "
                f"{index} on, which takes about twice the time. Set piecewise to decide yourself.",
                topic="bending",
            )

    def _bend(
        self, bending: Bending, template: Template, image: DeviceImage, level: float, noise: float
    ) -> None:
        position = np.array(self._position, np.float32)
        starts = bending.field.reshape(2, -1).T + position
        places, strengths = template.climb_each(self._ops, image, level, starts)
        dy, dx = bending.follow(places - position, strengths / noise, template.sharpnesses[:-1])
        self._position = self._position[0] + dy, self._position[1] + dx

    def _follow(self, match: Match, peak: float, sharpness: float) -> None:
        """A Kalman step: a dim movie that hardly moves must not be shaken by its own noise."""
        if peak <= 0 or sharpness <= 0:
            return
        # Twice the bound that pixel noise sets, for what activity adds to it.
        error = 2 / (sharpness * peak**2)
        dy, dx = match.y - self._position[0], match.x - self._position[1]
        surprise = (dy * dy + dx * dx) / 2
        excess = min(surprise - error - self._doubt, 50 * error + 1)
        self._restlessness += (excess - self._restlessness) / min(self._learned, 100)
        doubt = self._doubt + max(self._restlessness, error / 400)
        if surprise > 9 * (doubt + error) and peak > _CLEAR_PEAK:
            doubt = surprise
        gain = doubt / (doubt + error)
        self._position = self._position[0] + gain * dy, self._position[1] + gain * dx
        self._doubt = (1 - gain) * doubt

    def _learn(self, moved: DeviceImage) -> float:
        """Returns the frame's weight in the mean."""
        self._learned = count = self._learned + 1
        stride = min(1 + count // 100, 4)  # a settled template needs only some of the frames
        weight = 0.0 if count % stride else stride / min(count, _MEMORY)
        if weight:
            self._ops.blend(self._mean, 1 - weight, moved, weight)
        # A rebuild costs as much as several frames, so once settled it takes a step a frame.
        steps: tuple[int, ...]
        if count < _REBUILD_EVERY:
            steps = (0, 1, 2) if count & (count - 1) == 0 else ()
        else:
            steps = (count % _REBUILD_EVERY,)
        # Under out-of-focus light, the finest detail is the camera's own, which does not move.
        scale = 2 if self._is_one_photon else 1
        size = scale * self.cell_diameter
        if 0 in steps:  # the mean without its noise
            self._draft = self._ops.blur(self._mean, max(size / 12, 0.8 * scale))
        if 1 in steps:  # of that, what a wider blur would take away, faded out towards the edges
            smooth, self._draft = self._draft, self._ops.blur(self._draft, size / 6)
            self._ops.taper_difference(smooth, self._draft, math.ceil(size / 3))
            if self._is_one_photon:  # once more, or the lens's shading would hold the frame still
                detail, self._draft = self._draft, self._ops.blur(self._draft, size / 6)
                self._ops.blend(self._draft, -1, detail, 1)
        if 2 in steps:
            if self._border is not None:
                self._border.clear(self._draft)
            self._template, self._draft = self._next_template(self._draft), None
        return weight

    def _next_template(self, pattern: DeviceImage) -> Template:
        """It places a frame by no more of its boxes than that takes."""
        shape, bending = self._mean.shape, self._bending
        boxes = bands(shape) if bending is None else tiles(shape, *bending.field.shape[1:])
        last = self._template
        share = 1.0 if last is None else len(last.chosen) / len(last.boxes)
        needed = (_AMPLE_PEAK / max(self._usual_peak, 1)) ** 2 * share
        chosen = some_of(len(boxes), needed if needed <= 0.5 else 1)  # less saves too little
        self._usual_peak *= math.sqrt(len(chosen) / len(boxes) / share)
        if bending is None and len(chosen) == len(boxes):  # then fewer and taller ones are quicker
            boxes = bands(shape, _TALL_BAND)
            chosen = np.arange(len(boxes))
        if self._probe is not None:
            self._probe.use(self._ops, pattern, self._mean)
        return Template.of(self._ops, pattern, self._mean, boxes, chosen)


def _share_seen(hidden: Rows | None) -> float:
    return 1.0 if hidden is None else 1 - np.count_nonzero(hidden) / len(hidden)
