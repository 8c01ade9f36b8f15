"""An actuator's commands, and streams of no known type, which are shown as their values suggest."""

import dataclasses
import itertools
import numbers
import re
import reprlib
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from ranvier.pipeline import Stamp

from ...actuators.log import Outcome
from ..table import figure
from .base import Drawn, Panel, Wish
from .pictures import encode, is_picture

_MOST_LINES = 8
_POINTS = 600
_COMMANDS_SHOWN = 8
_LONGEST_TEXT = 500


def numbers_in(value: object, name: str) -> dict[str, float]:
    """The first few numbers in a value, each named for its place."""
    return dict(itertools.islice(_walk(value, name), _MOST_LINES))


def _walk(value: Any, name: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, numbers.Real | np.bool_):
        yield name, float(value)
    elif isinstance(value, np.ndarray) and value.size <= _MOST_LINES:
        yield from _walk(value.squeeze().tolist(), name)
    elif dataclasses.is_dataclass(value):
        yield from _walk(vars(value), name)
    elif hasattr(value, "_asdict"):
        yield from _walk(value._asdict(), name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _walk(item, str(key))
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _walk(item, f"{name}[{number}]")


class ValuesPanel(Panel):
    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        super().__init__(title, feeds)
        self._latest: list[tuple[Stamp, Any]] = []
        self._past: deque[tuple[float, dict[str, float]]] = deque(maxlen=_POINTS)

    def take(self, stamp: Stamp, value: Any) -> None:
        self._latest = [(stamp, value)]
        self._past.append((stamp.time, numbers_in(value, "value")))

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        if not self._latest:
            return None
        [(stamp, value)], (end, newest) = self._latest, self._past[-1]
        caption = f"message {stamp.seq}"
        if is_picture(pixels := getattr(value, "pixels", value)):
            return {"kind": "frames", "caption": caption, "picture": encode(pixels), "picks": []}
        if not newest:
            text = value if isinstance(value, str) else reprlib.repr(value)
            return {"kind": "text", "caption": caption, "text": text[:_LONGEST_TEXT]}
        table = [[t - end, *(past.get(name, np.nan) for name in newest)] for t, past in self._past]
        x, *lines = np.array(sorted(table), np.float32).T
        chart = {"label": "", "x_label": "seconds", "x": x, "names": [*newest], "lines": lines}
        return {"kind": "curves", "caption": caption, "charts": [chart]}


class CommandsPanel(Panel):
    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        super().__init__(title, feeds)
        self._recent: deque[tuple[list[str], bool]] = deque(maxlen=_COMMANDS_SHOWN)
        self._results = Counter[str]()

    def take(self, stamp: Stamp, outcome: Outcome) -> None:
        if outcome.age is not None:  # a command, and not a return to the safe state
            self._results[outcome.result] += 1
            result = ": ".join(filter(None, [outcome.result, outcome.reason]))
            command = re.sub(r"\d+\.\d{7,}", lambda long: f"{float(long[0]):.4g}", outcome.command)
            cells = [str(stamp.seq), figure(1e3 * outcome.age), result, command[:80]]
            self._recent.appendleft((cells, outcome.result in ("refused", "failed")))

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        columns = "frame", "ms", "result", "command"
        counts = " · ".join(f"{count} {result}" for result, count in self._results.items())
        return {
            "kind": "table",
            "caption": counts or "no command yet",
            "table": {"columns": columns, "numeric": [0, 1], "rows": [*self._recent]},
        }
