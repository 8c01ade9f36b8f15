"""Where a game's graph runs, as the commands' options give it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import torch

from ranvier.operators.devices import Device, choose_device
from ranvier.pipeline import Graph, InputError, Node, Run, Stats, launch

from ..gpus import reservation
from ..options import Launch
from ..shell.progress import Status, follow
from ..shell.session import Session

N = TypeVar("N", bound=Node)
_RESTARTS = 3


def require_free(record: Path | None) -> None:
    """Refuse now a --record that would be refused only after the training."""
    if record and (record.is_file() or (record / "run.json").exists()):
        raise InputError(f"--record {record} is taken; choose another folder")


@dataclass(frozen=True)
class Placement:
    engine: Literal["ray", "inline"] = "ray"
    device: Device = "cpu"
    """Holds the choice, where "auto" was given."""
    threads: int = 1
    address: str | None = None
    record: Path | None = None
    session: Session | None = None
    """The command's. A benchmark has none."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", choose_device(self.device, "torch"))

    def add_learner(self, graph: Graph, learner: N) -> N:
        # Inline, a learner has no process of its own to lose.
        restarts = _RESTARTS if self.engine == "ray" else 0
        return graph.add(
            "learner", learner, threads=self.threads, restarts=restarts, **reservation(self.device)
        )

    def run(self, graph: Graph, unit: str, status: Callable[[Run, Stats], Status]) -> bool:
        """False if it was stopped early. However it ends, `status` is called once more then."""
        torch.set_num_threads(self.threads)  # for the inline engine, and for a probe afterwards
        if self.session is None:
            with launch(graph, engine=self.engine, address=self.address, record=self.record) as run:
                follow(run, unit, status)
            return True
        # A game can be played again, so it is recorded only on request.
        how = Launch(self.engine, self.address, self.record, no_record=self.record is None)
        try:
            self.session.run(graph, how, unit, status, account=status)
        finally:
            self.session.is_complete = False  # each is but one stage of its command
        return not self.session.was_stopped
