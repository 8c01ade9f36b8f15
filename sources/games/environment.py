"""A Gymnasium environment as a node."""

import math
from typing import Any

import numpy as np

from ranvier.pipeline import (
    Frame,
    Input,
    InputError,
    Node,
    Output,
    Stamp,
    Step,
    every,
    on,
    resources_of,
)
from ranvier.pipeline.model.parameters import require_positive
from ranvier.pipeline.payloads.learning import Tally

from ..spaces import at_rest
from .stepper import Recipe, Stepper


class Environment(Node):
    """Sends steps, and takes one action for each copy on a feedback edge.

    `env` is a Gymnasium id, "Atari/" and a game's name for an AtariGame, or a function that returns
    an Env or a VectorEnv. Without a `rate` the node waits for each action. With one it steps that
    many times a second whatever the agent does: the newest action is held, and a step that
    has had no answer within its period counts as late.
    With `render`, `screen` carries the first copy's picture.
    """

    env: Recipe
    copies: int = 1
    rate: float | None = None
    max_steps: int | None = None
    render: bool = False
    seed: int = 0
    actions = Input[Any]()
    steps = Output[Step](retain=True)  # so a restarted agent can answer the step that waits
    tally = Output[Tally]()
    screen = Output[Frame]()

    def __post_init__(self) -> None:
        require_positive(copies=self.copies, rate=self.rate, max_steps=self.max_steps)

    def is_live(self) -> bool:
        return self.rate is not None

    def setup(self) -> None:
        self._stepper = Stepper(self.env, self.copies, self.seed, self.render)
        envs = self._stepper.envs
        resources_of(self).callback(envs.close)
        if self.render and envs.render_mode != "rgb_array":
            raise InputError("render=True needs an environment with render_mode='rgb_array'")
        self._held = at_rest(envs.action_space)
        self._scores = np.zeros(envs.num_envs)
        self._late = 0
        self._asked: Stamp | None = None
        self._has_sent = self._is_answered = False

    @every(lambda self: math.inf if self.rate is None else 1 / self.rate)
    def tick(self) -> None:
        if not self._has_sent:
            self._send(self.stamp, {})
        elif self.rate is not None:
            self._late += not self._is_answered
            self._advance(self.stamp)

    @on(actions)
    def take(self, actions: Any) -> None:
        got, asked = self.stamp, self._asked
        # An action on a clock of its own, such as a key press, answers whichever step waits.
        is_current = asked is not None and (
            got.origin != asked.origin or (got.seq, got.restarts) == (asked.seq, asked.restarts)
        )
        self._held = actions
        if asked is None or not is_current:
            return
        if self.rate is None:
            self._advance(self.new_stamp())
        else:
            # By the clock: an agent in this process holds up the tick, and would never seem late.
            self._is_answered |= asked.age <= 1 / self.rate

    def snapshot(self) -> Any:
        return self._stepper.snapshot(), self._held, self._scores, self._late, self._asked

    def restore(self, state: Any) -> None:
        games, self._held, scores, self._late, asked = state
        if self._stepper.restore(games):
            self._scores, self._asked = scores.copy(), asked

    def _advance(self, stamp: Stamp) -> None:
        step = self._stepper.advance(self._held)
        self._scores += step.rewards
        # An Atari episode is one life, and its score runs on to the end of the game.
        ending = step.info.get("final_info", step.info)
        over = (step.terminated & ending.get("game_over", True)) | step.truncated
        finished = {int(copy): float(self._scores[copy]) for copy in np.flatnonzero(over)}
        self._scores[over] = 0
        self._send(stamp, finished)

    def _send(self, stamp: Stamp, finished: dict[int, float]) -> None:
        step = self._stepper.step
        self._asked, self._has_sent, self._is_answered = stamp, True, False
        self.steps.send(step, stamp=stamp)
        self.tally.send(Tally(step.index, self._late, finished, self._scores.tolist()), stamp=stamp)
        if self.render:
            pictures: Any = self._stepper.envs.render()
            time = None if self.rate is None else step.index / self.rate
            self.screen.send(Frame(pictures[0], step.index, time, self.rate), stamp=stamp)
        if self.max_steps is not None and step.index >= self.max_steps:
            self.finish()
