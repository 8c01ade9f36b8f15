"""The first copy of a game, with its true and its decoded state."""

from collections import deque

import numpy as np

from ranvier.pipeline import Frame, Stamp, Step
from ranvier.pipeline.payloads.learning import GameState, Tally

from .base import Drawn, Panel, Wish
from .pictures import encode, is_picture
from .values import numbers_in

_STATES_KEPT = 256


class GamePanel(Panel):
    is_moving = True

    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        super().__init__(title, feeds)
        self._steps: deque[Step] = deque(maxlen=2)
        self._states: deque[GameState] = deque(maxlen=_STATES_KEPT)
        self._screen: Frame | None = None
        self._score = ""

    def step(self, _: Stamp, step: Step) -> None:
        self._steps.append(step)

    def state(self, _: Stamp, state: GameState) -> None:
        self._states.append(state)

    def screen(self, _: Stamp, frame: Frame) -> None:
        self._screen = frame

    def tally(self, _: Stamp, tally: Tally) -> None:
        self._score = f" · score {tally.scores[0]:+g}" + f" · {tally.late} late" * bool(tally.late)

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if not self._steps:
            return None
        states = {state.index: state for state in self._states}
        step = next((s for s in reversed(self._steps) if s.index in states), self._steps[-1])
        seen = step.observations[0] if isinstance(step.observations, np.ndarray) else None
        pixels = seen if self._screen is None else self._screen.pixels
        truth = {name: values[0] for name, values in step.info.get("labels", {}).items()}
        if not truth:
            truth = numbers_in(step.observations if seen is None else seen, "observation")
        columns = ["state", "true"]
        rows = [([name, f"{value:.3g}"], False) for name, value in truth.items()]
        if self._states:
            columns += ["decoded", "accuracy"]
            state, accuracy = states.get(step.index), self._states[-1].accuracy
            for cells, _ in rows:
                decoded = str(state.values[cells[0]][0]) if state else ""
                cells += [decoded, f"{accuracy[cells[0]]:.0%}"]
            rows = [(cells, cells[2] not in ("", cells[1])) for cells, _ in rows]
        return {
            "kind": "game",
            "caption": f"step {step.index}{self._score}",
            "picture": encode(pixels) if pixels is not None and is_picture(pixels) else None,
            "table": {"columns": columns, "numeric": [1, 2, 3], "rows": rows},
        }
