"""A PettingZoo parallel environment as a node."""

import contextlib
import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from ranvier.pipeline import Input, InputError, Output, Stamp, every, notice, on, resources_of
from ranvier.pipeline.agents import Action, Episode, Observation, Scene
from ranvier.pipeline.base.errors import suggest
from ranvier.pipeline.model.named_ports import NamedPorts, add_outputs, as_identifier, name_ports
from ranvier.pipeline.model.parameters import require_positive

from ..spaces import at_rest
from .catalogue import Task, open_env
from .player import EnvPlayer

_LONGEST_HISTORY = 2000


@dataclass
class EpisodeState:
    """The episode in hand. With its seed, `history` is enough to bring the environment back."""

    episode: int = 0
    began: int = 0
    """The run's step at which it began."""
    due: int = 0
    late: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class TeamEnvironment(NamedPorts):
    """Sends each agent its own stream of observations, and takes their actions on feedback edges.

    `task` and `options` are as for `open_env`. `stream(agent)` is that agent's output, and it is
    silent while the agent is absent. Episode n is seeded with `seed` + n, and is cut after
    `max_steps`. The node ends after `max_episodes`.

    Without a `rate` it waits for every agent that is present. With one it steps that many times a
    second regardless: an action that has not come is late, and the agent's newest one is held.
    """

    task: Task
    options: dict[str, Any] | None = None
    rate: float | None = None
    max_episodes: int | None = None
    max_steps: int | None = None
    seed: int = 0
    actions = Input[Action]()
    scenes = Output[Scene]()
    episodes = Output[Episode]()

    def __post_init__(self) -> None:
        require_positive(rate=self.rate, max_episodes=self.max_episodes, max_steps=self.max_steps)
        if self.seed < 0:
            raise InputError(f"seed must be 0 or more, not {self.seed}")
        with contextlib.closing(open_env(self.task, self.options)) as env:
            self._agents = tuple(map(str, env.possible_agents))
        outputs = (Output[Observation]() for _ in itertools.count())
        add_outputs(self, name_ports("to_", self._agents, outputs))

    @property
    def agents(self) -> tuple[str, ...]:
        """Every agent that may be present."""
        return self._agents

    def stream(self, agent: str) -> Output[Observation]:
        """The output of one agent's observations. Its name is "to_" and then the agent's."""
        if agent not in self._agents:
            raise InputError(f"there is no agent '{agent}'. {suggest(agent, self._agents)}")
        stream: Output[Observation] = getattr(self, f"to_{as_identifier(agent)}")
        return stream

    def is_live(self) -> bool:
        return self.rate is not None

    def setup(self) -> None:
        self._player = EnvPlayer(open_env(self.task, self.options), self.max_steps)
        resources_of(self).callback(self._player.env.close)
        self._streams = {agent: self.stream(agent) for agent in self._agents}
        self._asked: Stamp | None = None
        self._held: dict[str, Any]
        self._begin(EpisodeState())

    @every(lambda self: math.inf if self.rate is None else 1 / self.rate)
    def tick(self) -> None:
        if self._asked is None:
            self._waiting = set(self._player.joined)
            self._announce(self.stamp)
            self._run_on()
        elif self.rate is not None:
            self._state.late += len(self._waiting)
            self._advance()
            self._announce(self.stamp)

    @on(actions)
    def take(self, action: Action) -> None:
        agent, player = action.agent, self._player
        if agent not in player.ids:
            raise InputError(f"there is no agent '{agent}'. {suggest(agent, self._agents)}")
        if not (space := player.action_space(agent)).contains(action.value):
            raise InputError(f"{agent} needs an action in {space}, not {action.value!r:.80}")
        if agent not in player.joined or action.step < self._state.began + player.joined[agent]:
            return  # it was for a part that the agent no longer plays
        self._held[agent] = action.value
        # By the clock: an agent in this process holds up the tick, and would never seem late.
        is_late = self.rate and self._asked and self._asked.age > 1 / self.rate
        if action.step == self._step and not is_late:
            self._waiting.discard(agent)
            self._run_on()

    def snapshot(self) -> Any:
        return self._state, self._player.steps, self._held, sorted(self._waiting)

    def restore(self, state: Any) -> None:
        saved, steps, held, waiting = state
        if len(saved.history) < steps:
            notice(
                f"Its episode was past {_LONGEST_HISTORY} steps, too long to resume, and is lost."
            )
            self._begin(EpisodeState(saved.episode + 1, saved.began + steps + 1))
            return
        self._begin(EpisodeState(saved.episode, saved.began))
        for actions in saved.history:
            self._held = actions
            self._advance()
        self._state.late = saved.late
        self._held, self._waiting = dict(held), set(waiting)

    @property
    def _step(self) -> int:
        return self._state.began + self._player.steps

    @property
    def _is_done(self) -> bool:
        played = self._state.episode + self._player.is_over
        return self.max_episodes is not None and played >= self.max_episodes

    def _begin(self, state: EpisodeState) -> None:
        self._state = state
        self._player.reset(self.seed + state.episode)
        self._held = {}
        self._acted: dict[str, int] = {}
        """When each agent that acted on the last step had joined."""
        self._waiting = set(self._player.joined)

    def _run_on(self) -> None:
        """In lock step, go on to the next step that needs an action."""
        while self.rate is None and not self._waiting and not self._is_done:
            self._advance()
            self._announce(self.new_stamp())

    def _advance(self) -> None:
        player, state, held = self._player, self._state, self._held
        if player.is_over:
            self._begin(EpisodeState(state.episode + 1, self._step + 1))
            return
        actions = {
            a: held[a] if a in held else at_rest(player.action_space(a)) for a in player.joined
        }
        self._acted = player.joined
        player.step(actions)
        state.due += len(actions)
        if len(state.history) < _LONGEST_HISTORY:
            state.history.append(actions)
        stayed = (agent for agent, joined in player.joined.items() if joined < player.steps)
        self._held = {agent: actions[agent] for agent in stayed}
        self._waiting = set(player.joined)

    def _announce(self, stamp: Stamp) -> None:
        player, state, step = self._player, self._state, self._step
        self._asked = stamp
        self.scenes.send(Scene(step, state.episode, self._agents, (*player.joined,)), stamp=stamp)
        joined = self._acted | player.joined
        for agent, stream in self._streams.items():
            if agent in joined:
                seen = player.seen_by(agent), player.rewards[agent], state.began + joined[agent]
                ending = agent not in player.joined, agent in player.truncated
                stream.send(Observation(agent, step, *seen, *ending), stamp=stamp)
            else:
                stream.mark(stamp)
        if player.is_over:
            episode = Episode(state.episode, player.steps, state.due, state.late, player.scores)
            self.episodes.send(episode, stamp=stamp)
        if self._is_done:
            self.finish()
