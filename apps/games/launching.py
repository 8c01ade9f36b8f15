"""Where a game's graph runs, as the commands' options give it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import torch

from ranvier.operators.devices import choose_device
from ranvier.operators.gpu import Device
from ranvier.pipeline import Graph, InputError, Node, Run, launch
from ranvier.sinks import View

from ..gpus import reservation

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
    view: View | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", choose_device(self.device))

    def add_learner(self, graph: Graph, learner: N) -> N:
        # Inline, a learner has no process of its own to lose.
        restarts = _RESTARTS if self.engine == "ray" else 0
        return graph.add(
            "learner", learner, threads=self.threads, restarts=restarts, **reservation(self.device)
        )

    def launch(self, graph: Graph) -> Run:
        torch.set_num_threads(self.threads)  # for the inline engine, and for a probe afterwards
        return launch(graph, engine=self.engine, address=self.address, record=self.record)
