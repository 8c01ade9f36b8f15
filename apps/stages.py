"""The graphs that a command runs one after another, as when it trains and then tries a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import torch

from ranvier.operators.devices import Device, choose_device
from ranvier.pipeline import Graph, InputError, Node, Run, Stats, launch

from .gpus import reservation
from .options import Launch
from .shell.progress import Status, follow
from .shell.session import Session

N = TypeVar("N", bound=Node)
_RESTARTS = 3


class Stages:
    """Places and runs each graph of a command. A benchmark uses it without a session."""

    def __init__(self, how: Launch, device: Device = "cpu", threads: int = 1) -> None:
        # Now, or it would be refused only after the training.
        if how.record and (how.record.is_file() or (how.record / "run.json").exists()):
            raise InputError(f"--record {how.record} is taken; choose another folder")
        self.device = choose_device(device, "torch")
        self._how = how
        self._threads = threads
        self._session: Session | None = None
        self._main_stats: Stats | None = None

    def session(self, command: str, *products: str) -> Session:
        self._session = Session(command, self._how.out, *products, view=self._how.view)
        return self._session

    def add_learner(self, graph: Graph, learner: N) -> N:
        # Inline, a learner has no process of its own to lose.
        restarts = _RESTARTS if self._how.engine == "ray" else 0
        return graph.add(
            "learner", learner, threads=self._threads, restarts=restarts, **reservation(self.device)
        )

    def run(
        self, graph: Graph, unit: str, status: Callable[[Run, Stats], Status], main: bool = False
    ) -> Stats:
        """However it ends, `status` is called once more then.

        The main stage is the one that --record keeps, and whose counts the summary gives.
        """
        torch.set_num_threads(self._threads)  # for the inline engine, and for a probe afterwards
        how, session = self._how if main else replace(self._how, record=None), self._session
        if session is None:
            with launch(graph, engine=how.engine, address=how.address, record=how.record) as run:
                follow(run, unit, status)
            return run.stats()

        def account(run: Run, stats: Stats) -> None:
            session.is_complete = False  # more may follow
            if main:
                self._main_stats = stats
            session.stats = self._main_stats or stats
            status(run, stats)

        return session.run(graph, how, unit, status, account).stats()

    def raise_if_stopped(self) -> None:
        if self._session:
            self._session.raise_if_stopped()
