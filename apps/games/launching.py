"""Where a game's graph runs, as the commands' options give it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import torch

from ranvier.operators.representation.devices import find_device
from ranvier.pipeline import Graph, Node, Run, launch

N = TypeVar("N", bound=Node)


@dataclass(frozen=True)
class Placement:
    engine: Literal["ray", "inline"] = "ray"
    device: str = "cpu"
    threads: int = 1
    record: Path | None = None

    def __post_init__(self) -> None:
        find_device(self.device)

    def add_learner(self, graph: Graph, learner: N, name: str = "learner") -> N:
        return graph.add(name, learner, threads=self.threads)

    def launch(self, graph: Graph) -> Run:
        torch.set_num_threads(self.threads)  # for the inline engine, and for a probe afterwards
        return launch(graph, engine=self.engine, record=self.record)
