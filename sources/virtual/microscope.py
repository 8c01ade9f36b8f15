"""The virtual tissue as a live source that takes stimuli."""

from dataclasses import dataclass

from ranvier.pipeline import Frame, Input, Node, Output, Stimulus, every, on
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.model.parameters import require_positive, shared

from .tissue import TissueState, VirtualTissue, check_extras


@dataclass(frozen=True)
class Delivery:
    """A stimulus that reached the virtual tissue."""

    frame: int
    """The index of the first frame that shows it."""
    cells: tuple[int, ...]
    """Those that it hit, as rows of `VirtualTissue.centres`."""
    latency: float
    """Seconds since the frame that caused it was acquired."""


class VirtualMicroscope(Node):
    """Sends frames of a `VirtualTissue`, and stimulates it on request."""

    size: int = 256
    cells: int = 80
    fps: float = shared(30.0)
    cell_diameter: float = shared(12.0)
    decay: float = shared(0.5)
    seed: int = 0
    seconds: float | None = None
    """How long a movie to take. By default it runs until it is stopped."""
    pace: bool = True
    """Like a camera. Otherwise it goes as fast as the graph takes the frames."""
    warp: float = 0.0
    """How far the tissue bends, as pixels RMS along each axis."""
    dendrites: int = 0
    light: float = 0.0
    """How much of a stimulus's light reaches the detector, in units of the tissue's brightness."""
    pulse: float = 0.02
    """For how many seconds it does. It lights whatever is scanned in that time."""
    gated: bool = False
    """Whether the detector is shut for that time instead."""
    stimuli = Input[Stimulus](optional=True)
    frames = Output[Frame]()
    deliveries = Output[Delivery]()

    def __post_init__(self) -> None:
        require_positive(fps=self.fps, seconds=self.seconds)
        check_extras(self.warp, self.dendrites, self.light, self.pulse)

    def setup(self) -> None:
        looks = self.size, self.cells, self.fps, self.cell_diameter, self.decay
        extras = self.warp, self.dendrites, self.light, self.pulse, self.gated
        self._tissue = VirtualTissue(*looks, self.seed, *extras)

    def is_live(self) -> bool:
        return self.pace

    @every(lambda self: 1 / self.fps if self.pace else 0)
    def acquire(self) -> None:
        index = self._tissue.state.frames
        began, pixels = now(), self._tissue.next_frame()
        # Drawing the frame stands for the exposure, so the frame's age counts from its end. It
        # began when its tick was due: after a stall, the frames are as old as a camera's.
        due = self.stamp
        stamp = due._replace(time=due.time + min(now() - began, 1 / self.fps))
        self.frames.send(Frame(pixels, index, index / self.fps, self.fps), stamp=stamp)
        if self.seconds is not None and index + 1 >= round(self.seconds * self.fps):
            self.finish()

    @on(stimuli)
    def stimulate(self, stimulus: Stimulus) -> None:
        latency = self.stamp.age
        cells = self._tissue.stimulate(stimulus.targets)
        self.deliveries.send(Delivery(self._tissue.state.frames, cells, latency))

    def snapshot(self) -> TissueState:
        return self._tissue.state

    def restore(self, state: TissueState) -> None:
        self._tissue.state = state
