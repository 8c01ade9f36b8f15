"""A run's progress and health on standard error: a live table, or plain lines for a log."""

import contextlib
import sys
import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ranvier.sinks.view import table
from ranvier.sinks.view.health import Health

_LINE_EVERY, _TABLE_EVERY = 5.0, 60.0


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._held = contextlib.ExitStack()
        self._began = self._line_at = self._table_at = time.monotonic()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            # Standard output may be a file, and must then not be drawn into the terminal.
            live = Live(
                console=self._console, auto_refresh=False, redirect_stdout=sys.stdout.isatty()
            )
            self._live = self._held.enter_context(live)
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def is_due(self) -> bool:
        return self._live is not None or time.monotonic() - self._line_at >= _LINE_EVERY

    def show(self, progress: str, share: float | None, health: Health, is_last: bool) -> None:
        latencies = [*map(table.describe_latency, health.latencies)]
        if self._live:
            top = Table.grid(padding=(0, 1))
            minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
            bar = [] if share is None else [ProgressBar(1, share, width=20)]
            top.add_row(*bar, Text(progress), f"{minutes}:{seconds:02}")
            self._live.update(Group(top, *map(Text, latencies), _as_table(health)), refresh=True)
            return
        self._line_at = time.monotonic()
        lines = ["; ".join([progress, *latencies, f"all edges: {table.describe_drops(health)}"])]
        if is_last or self._line_at - self._table_at >= _TABLE_EVERY:
            self._table_at = self._line_at
            lines += table.plain_lines(health)
        print("\n".join(lines), file=sys.stderr, flush=True)


def _as_table(health: Health) -> Table:
    drawn = Table(box=None, pad_edge=False, padding=(0, 1, 0, 0), header_style="dim")
    for number, name in enumerate(table.COLUMNS):
        drawn.add_column(name, justify="right" if number in table.NUMERIC else "left")
    for cells, is_alarming in table.rows(health):
        drawn.add_row(*map(Text, cells), style="red" if is_alarming else None)
    return drawn
