"""A policy at play on an encoder's features: in training, on trial, and in real time."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import stdtrit

from ranvier.operators.budget import Budget
from ranvier.operators.devices import Device
from ranvier.operators.representation import FrameEncoder, Policy, PolicyLearner
from ranvier.pipeline import Graph, Latest, Queue, Run, Stats
from ranvier.sinks import Clip
from ranvier.sources.games import AtariGame, Environment, Tally
from ranvier.sources.games.atari import STEPS_PER_SECOND

from ..gpus import reservation
from ..shell.progress import Status, unread
from ..stages import Stages
from .learning import keep_to
from .player import Player

TRAINING_COPIES = 16
_RECENT_GAMES = 16
_OTHER_GAMES = 2_000_003  # added to the seed, so that no game of the training comes again


class Loop(NamedTuple):
    """A graph in which a policy plays a game, with its nodes."""

    graph: Graph
    game: Environment
    encoder: FrameEncoder
    policy: Policy


@dataclass
class Play:
    """The steps and scores of a game so far."""

    games: list[tuple[int, int, float]] = field(default_factory=list)
    """Each finished game's last step, copy and score."""
    tally: Tally = field(default_factory=lambda: Tally(0, 0, {}, [0.0]))

    def count(self, tallies: list[Tally]) -> None:
        for tally in tallies:
            self.tally = tally
            self.games += [(tally.steps, *game) for game in tally.finished.items()]

    @property
    def recent_score(self) -> float | None:
        return fmean(game[2] for game in self.games[-_RECENT_GAMES:]) if self.games else None


def closed_loop(player: Player, game: Environment, device: Device) -> Loop:
    """Game to encoder to policy and back, in one process. In real time, stale steps are skipped."""
    graph = Graph()
    encoder = FrameEncoder(player.encoder, device=device)
    policy = Policy(AtariGame(player.game).choices, player.policy, seed=game.seed, device=device)
    for name, node in {"game": game, "encoder": encoder, "policy": policy}.items():
        graph.add(name, node, process="play", **reservation(device))
    graph.connect(game.steps, encoder.frames, Latest() if game.rate else Queue())
    graph.connect(encoder.steps, policy.steps)
    graph.feedback(policy.actions, game.actions)
    graph.tap(game.tally)
    return Loop(graph, game, encoder, policy)


def train_policy(player: Player, save: Path, budget: Budget, stages: Stages) -> Play:
    """PPO on sixteen copies in lock step, carrying on from the player's policy if it has one."""
    source = Environment(f"Atari/{player.game}", copies=TRAINING_COPIES, seed=player.seed)
    graph, game, _, policy = closed_loop(player, source, stages.device)
    learner = PolicyLearner(
        policy.choices, start=player.policy, save=save, device=stages.device, seed=player.seed
    )
    stages.add_learner(graph, learner)
    graph.connect(policy.decisions, learner.decisions)
    graph.feedback(learner.weights, policy.weights)
    play = Play()

    def status(run: Run, _: Stats) -> Status:
        keep_to(budget, run, learner.learning_rate, play.tally.steps > 0)
        play.count(unread(run.tap(game.tally)))
        note = f"{play.tally.steps * game.copies} steps"
        if play.recent_score is not None:
            note += f", recent score {play.recent_score:+.1f}"
        return Status(min(budget.spent, budget.seconds), budget.seconds, note)

    stages.run(graph, "s of training", status)
    return play


def trial(player: Player, games: int, stages: Stages) -> list[float]:
    """The scores of new games in lock step: each copy's first, as the earliest would be biased."""
    seed = player.seed + _OTHER_GAMES
    source = Environment(f"Atari/{player.game}", games, seed=seed)
    graph, game, _, _ = closed_loop(player, source, stages.device)
    scores: dict[int, float] = {}

    def status(run: Run, _: Stats) -> Status:
        for tally in unread(run.tap(game.tally)):
            for copy, score in tally.finished.items():
                scores.setdefault(copy, score)
        if len(scores) == games:
            run.stop()
        return Status(len(scores), games)

    stages.run(graph, "games", status)
    stages.raise_if_stopped()
    return [scores[copy] for copy in range(games)]


def describe_scores(scores: list[float]) -> dict[str, Any]:
    """With Student's 95% interval for the mean, where there are two or more."""
    mean, interval = fmean(scores), None
    if len(scores) > 1:
        reach = float(stdtrit(len(scores) - 1, 0.975)) * stdev(scores) / math.sqrt(len(scores))
        interval = [mean - reach, mean + reach]
    return {"mean": mean, "interval_95": interval, "scores": scores}


def real_time_loop(player: Player, seconds: float, device: Device = "cpu") -> Loop:
    game = Environment(
        f"Atari/{player.game}",
        rate=STEPS_PER_SECOND,
        max_steps=math.ceil(seconds * STEPS_PER_SECOND),
        render=True,
        seed=player.seed + _OTHER_GAMES,
    )
    return closed_loop(player, game, device)


def play_in_real_time(loop: Loop, clip: Path, stages: Stages) -> tuple[Play, Stats]:
    graph, game, _, _ = loop
    graph.connect(game.screen, graph.add("clip", Clip(clip, STEPS_PER_SECOND)).frames)
    play = Play()

    def status(run: Run, _: Stats) -> Status:
        play.count(unread(run.tap(game.tally)))
        note = f"score {play.tally.scores[0]:+g}, {play.tally.late} late"
        return Status(play.tally.steps, game.max_steps, note)

    return play, stages.run(graph, "actions in real time", status, main=True)
