"""The node that trains a team."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ranvier.pipeline import InputError, Node, Output, every, live
from ranvier.pipeline.base.extras import require_extra
from ranvier.pipeline.model.parameters import require_positive
from ranvier.pipeline.payloads.agents import TaskBatch
from ranvier.pipeline.payloads.learning import TeamProgress

from .. import weight_files
from ..devices import Device
from .model import TeamWeights
from .recipe import Recipe

_SAVE_EVERY = 60.0


class TeamLearner(Node):
    """Trains on the batch of tasks that `worlds()` makes, and ends when its budget is spent.

    The budget is `seconds` of wall time or, for a run that repeats exactly, a number of `updates`.
    It starts from the weights `start`, if any, and publishes after every update. `save` is written
    once a minute and at the end.
    """

    worlds: Callable[[], TaskBatch]
    cost: float = live(0.1)
    """What each message takes from its sender's reward."""
    listening: float = Recipe.listening
    """The share of the budget for which messages are free, and a task's curriculum rises."""
    doubt: float = Recipe.doubt
    """How hard a gate is pushed to try its other choice, once messages cost."""
    seconds: float | None = None
    updates: int | None = None
    start: TeamWeights | Path | str | None = None
    save: Path | str | None = None
    device: Device = "cpu"
    seed: int = 0
    weights = Output[TeamWeights](retain=True)
    progress = Output[TeamProgress]()

    def __post_init__(self) -> None:
        require_extra("agents", "torch")
        if (self.seconds is None) == (self.updates is None):
            raise InputError("give the learner one budget: seconds or updates")
        require_positive(**{"the budget": self.seconds or self.updates or 0})
        self._recipe()

    def setup(self) -> None:
        # Imported here, so that the agents' processes never load Torch.
        from ..torch_tools.devices import prepare_to_learn, reuse_freed_memory
        from .trainer import Trainer

        if self.save is not None:
            weight_files.require_folder(self.save)
        reuse_freed_memory()
        prepare_to_learn(self.device)
        start = TeamWeights.load(self.start) if isinstance(self.start, Path | str) else self.start
        self._worlds = self.worlds()
        self._trainer = Trainer(self._worlds, self._recipe(), start, self.device, self.seed)
        self._seconds = self._saved_at = 0.0
        self._last_tick: float | None = None

    @every(0)
    def learn(self) -> None:
        began = self._last_tick or time.monotonic()
        self._trainer.recipe = self._recipe()
        self.progress.send(self._trainer.update(self._spent))
        self.weights.send(self._trainer.weights())
        self._last_tick = time.monotonic()
        self._seconds += self._last_tick - began
        if self._spent >= 1:
            self.finish()
        elif self._seconds - self._saved_at > _SAVE_EVERY:
            self.flush()

    def flush(self) -> None:
        if self.save is not None:
            self._trainer.weights().save(self.save)
        self._saved_at = self._seconds

    def snapshot(self) -> Any:
        return self._trainer.state(), self._seconds

    def restore(self, state: Any) -> None:
        trained, self._seconds = state
        self._trainer.restore(trained)

    def teardown(self) -> None:
        if hasattr(self, "_worlds"):
            self._worlds.close()

    def _recipe(self) -> Recipe:
        return Recipe(self.cost, self.listening, self.doubt)

    @property
    def _spent(self) -> float:
        if self.seconds is not None:
            return self._seconds / self.seconds
        return self._trainer.updates / (self.updates or 1)
