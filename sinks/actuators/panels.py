"""What became of an actuator's commands, for the live view."""

import re
from collections import Counter, deque

from ranvier.pipeline import GraphDescription, Stamp
from ranvier.pipeline.model.file_sources import UNKNOWN_AGE

from ..view.panels.base import Drawn, Panel
from ..view.table import figure
from .log import Outcome

_COMMANDS_SHOWN = 8


class CommandsPanel(Panel):
    """The last commands, with the reason for each refusal."""

    payload = Outcome
    takes_every_message = True

    def setup(self, graph: GraphDescription) -> None:
        self._recent: deque[tuple[list[str], bool]] = deque(maxlen=_COMMANDS_SHOWN)
        self._results = Counter[str]()

    def take(self, stamp: Stamp, outcome: Outcome) -> None:
        if outcome.age is not None:  # a command, and not a return to the safe state
            self._results[outcome.result] += 1
            result = ": ".join(filter(None, [outcome.result, outcome.reason]))
            command = re.sub(r"\d+\.\d{7,}", lambda long: f"{float(long[0]):.4g}", outcome.command)
            age = "unknown" if outcome.age > UNKNOWN_AGE / 2 else figure(1e3 * outcome.age)
            cells = [str(stamp.seq), age, result, command[:80]]
            self._recent.appendleft((cells, outcome.result in ("refused", "failed")))

    def draw(self) -> Drawn:
        columns = "frame", "ms", "result", "command"
        counts = " · ".join(f"{count} {result}" for result, count in self._results.items())
        return {
            "kind": "table",
            "caption": counts or "no command yet",
            "table": {"columns": columns, "numeric": [0, 1], "rows": [*self._recent]},
        }
