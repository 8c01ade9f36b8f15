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
from .match import Match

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
        given = {"rate": self.rate, "max_episodes": self.max_episodes, "max_steps": self.max_steps}
        require_positive(**{name: value for name, value in given.items() if value is not None})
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
        self._match = Match(open_env(self.task, self.options), self.max_steps)
        resources_of(self).callback(self._match.env.close)
        self._streams = {agent: self.stream(agent) for agent in self._agents}
        self._asked: Stamp | None = None
        self._held: dict[str, Any]
        self._begin(EpisodeState())

    @every(lambda self: math.inf if self.rate is None else 1 / self.rate)
    def tick(self) -> None:
        if self._asked is None:
            self._waiting = set(self._match.joined)
            self._announce(self.stamp)
            self._run_on()
        elif self.rate is not None:
            self._ledger.late += len(self._waiting)
            self._advance()
            self._announce(self.stamp)

    @on(actions)
    def take(self, action: Action) -> None:
        agent, match = action.agent, self._match
        if agent not in match.ids:
            raise InputError(f"there is no agent '{agent}'. {suggest(agent, self._agents)}")
        if not (space := match.action_space(agent)).contains(action.value):
            raise InputError(f"{agent} needs an action in {space}, not {action.value!r:.80}")
        if agent not in match.joined or action.step < self._ledger.began + match.joined[agent]:
            return  # it was for a part that the agent no longer plays
        self._held[agent] = action.value
        # By the clock: an agent in this process holds up the tick, and would never seem late.
        is_late = self.rate and self._asked and self._asked.age > 1 / self.rate
        if action.step == self._step and not is_late:
            self._waiting.discard(agent)
            self._run_on()

    def snapshot(self) -> Any:
        return self._ledger, self._match.steps, self._held, sorted(self._waiting)

    def restore(self, state: Any) -> None:
        ledger, steps, held, waiting = state
        if len(ledger.history) < steps:
            notice(
                f"Its episode was past {_LONGEST_HISTORY} steps, too long to resume, and is lost."
            )
            self._begin(EpisodeState(ledger.episode + 1, ledger.began + steps + 1))
            return
        self._begin(EpisodeState(ledger.episode, ledger.began))
        for actions in ledger.history:
            self._held = actions
            self._advance()
        self._ledger.late = ledger.late
        self._held, self._waiting = dict(held), set(waiting)

    @property
    def _step(self) -> int:
        return self._ledger.began + self._match.steps

    @property
    def _is_done(self) -> bool:
        played = self._ledger.episode + self._match.is_over
        return self.max_episodes is not None and played >= self.max_episodes

    def _begin(self, ledger: EpisodeState) -> None:
        self._ledger = ledger
        self._match.reset(self.seed + ledger.episode)
        self._held = {}
        self._acted: dict[str, int] = {}
        """When each agent that acted on the last step had joined."""
        self._waiting = set(self._match.joined)

    def _run_on(self) -> None:
        """In lock step, go on to the next step that needs an action."""
        while self.rate is None and not self._waiting and not self._is_done:
            self._advance()
            self._announce(self.new_stamp())

    def _advance(self) -> None:
        match, ledger, held = self._match, self._ledger, self._held
        if match.is_over:
            self._begin(EpisodeState(ledger.episode + 1, self._step + 1))
            return
        actions = {
            a: held[a] if a in held else at_rest(match.action_space(a)) for a in match.joined
        }
        self._acted = match.joined
        match.step(actions)
        ledger.due += len(actions)
        if len(ledger.history) < _LONGEST_HISTORY:
            ledger.history.append(actions)
        stayed = (agent for agent, joined in match.joined.items() if joined < match.steps)
        self._held = {agent: actions[agent] for agent in stayed}
        self._waiting = set(match.joined)

    def _announce(self, stamp: Stamp) -> None:
        match, ledger, step = self._match, self._ledger, self._step
        self._asked = stamp
        self.scenes.send(Scene(step, ledger.episode, self._agents, (*match.joined,)), stamp=stamp)
        joined = self._acted | match.joined
        for agent, stream in self._streams.items():
            if agent in joined:
                seen = match.seen_by(agent), match.rewards[agent], ledger.began + joined[agent]
                ending = agent not in match.joined, agent in match.truncated
                stream.send(Observation(agent, step, *seen, *ending), stamp=stamp)
            else:
                stream.mark(stamp)
        if match.is_over:
            episode = Episode(ledger.episode, match.steps, ledger.due, ledger.late, match.scores)
            self.episodes.send(episode, stamp=stamp)
        if self._is_done:
            self.finish()
