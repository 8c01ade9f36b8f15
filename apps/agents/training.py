"""A team's training, as a graph of one learner."""

import functools
from pathlib import Path

from ranvier.operators.agents import TeamLearner, TeamProgress, TeamWeights
from ranvier.pipeline import Graph, Run, Stats

from ..shell.progress import Status, unread
from ..stages import Stages
from .task import Task, Training


def train(
    task: Task,
    training: Training,
    start: TeamWeights | None,
    save: Path,
    stages: Stages,
    seed: int,
    history: list[TeamProgress],
) -> None:
    """Keep `save` and `history` up to date from here, as the learner may be on another host.

    Ctrl-C stops the training and is then raised.
    """
    seconds = 60 * training.minutes
    open_batch = functools.partial(task.batch, training.copies)
    learner = TeamLearner(
        open_batch,
        **vars(training.recipe),
        seconds=seconds,
        start=start,
        device=stages.device,
        seed=seed,
    )
    graph = Graph()
    stages.add_learner(graph, learner)
    graph.tap(learner.weights, 1)
    graph.tap(learner.progress)

    def status(run: Run, _: Stats) -> Status:
        history.extend(unread(run.tap(learner.progress)))
        for weights in unread(run.tap(learner.weights)):
            weights.save(save)
        if not history:
            return Status(0, seconds)
        last = history[-1]
        score = "success" if "success" in last.scores else "reward"
        note = f"{score} {last.scores[score]:.2f} while exploring, {last.sent_share:.0%} sent"
        return Status(last.spent * seconds, seconds, note)

    stages.run(graph, "s of training", status)
    stages.raise_if_stopped()
