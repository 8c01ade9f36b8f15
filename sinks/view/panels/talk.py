"""Who is speaking to whom, as the agents' own actions tell it."""

from collections import deque

import numpy as np

from ranvier.pipeline import Stamp
from ranvier.pipeline.agents import Action, Scene

from .base import Drawn, Panel, Wish

_STEPS_KEPT = 120


class TalkPanel(Panel):
    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        super().__init__(title, feeds)
        self._scene: Scene | None = None
        self._actions: dict[str, deque[Action]] = {}

    def scene(self, _: Stamp, scene: Scene) -> None:
        self._scene = scene

    def action(self, _: Stamp, action: Action) -> None:
        self._actions.setdefault(action.agent, deque(maxlen=_STEPS_KEPT)).append(action)

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if not self._actions:
            return None
        names = list(self._scene.agents) if self._scene else sorted(self._actions)
        last = max(actions[-1].step for actions in self._actions.values())
        # 0 where an agent was absent or the step was not sampled, 1 if silent, 2 if it spoke.
        turns = np.zeros((len(names), _STEPS_KEPT), np.uint8)
        heard = np.zeros((len(names), len(names)), np.float32)
        for row, name in enumerate(names):
            recent = [a for a in self._actions.get(name, ()) if last - a.step < _STEPS_KEPT]
            for action in recent:
                turns[row, action.step - last - 1] = 1 + action.spoke
                heard[row] += np.array([other in action.heard for other in names]) / len(recent)
        spoken = (turns == 2).sum() / max(np.count_nonzero(turns), 1)
        return {
            "kind": "talk",
            "caption": f"step {last} · spoke on {spoken:.0%} of turns",
            "names": names,
            "turns": [*turns],
            "heard": [*heard],
        }
