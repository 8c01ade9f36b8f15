"""The training of a command that needs no graph, a step at a time."""

import sys
import time
from collections.abc import Callable
from typing import Protocol

from ranvier.operators.budget import Budget

from .options import TrainOptions
from .shell.session import Session

_REPORTS = 20
_LONGEST_SILENCE = 15.0


class StepTrainer(Protocol):
    """A trainer that learns from one batch at a time, given the share of its time that is spent."""

    steps: int

    def step(self, progress: float, /) -> float: ...


def train_for(
    minutes: float,
    trainer: StepTrainer,
    save: Callable[[], object],
    options: TrainOptions,
    session: Session,
) -> None:
    """A signal ends it after a whole step. Each of the losses is the mean between two reports."""
    budget = Budget(60 * minutes, time.process_time if options.cpu_time else time.monotonic)
    report_every = min(budget.seconds / _REPORTS, _LONGEST_SILENCE)
    losses: list[float] = []
    session.summary |= {"cpu_time": options.cpu_time, "seed": options.seed, "losses": losses}
    with session.uninterrupted() as interrupts:
        for loss in budget.train(trainer.step, report_every, lambda: bool(interrupts)):
            save()
            losses.append(loss)
            session.summary |= {"minutes": budget.spent / 60, "steps": trainer.steps, "loss": loss}
            spent = f"{budget.spent:.0f}/{budget.seconds:.0f} s"
            print(f"{spent}, {trainer.steps} steps, loss {loss:.3f}", file=sys.stderr)
    session.is_complete = budget.spent >= budget.seconds
