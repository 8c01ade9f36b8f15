"""What every panel does."""

from typing import Any, NamedTuple

from ranvier.pipeline import Stamp

Drawn = dict[str, Any]
"""Has a `kind`, which names the widget that shows it."""


class Wish(NamedTuple):
    """Which cells a browser wants to see first, and which page of the others."""

    cells: tuple[int, ...] = ()
    page: int = 0


class Panel:
    """`feeds` names, for each output, the method that takes its stamps and values."""

    def __init__(self, title: str, feeds: dict[str, str]) -> None:
        self.title = title
        self.feeds = feeds
        self.version = 0
        self._trouble = ""

    def offer(self, output: str, stamp: Stamp, value: Any, version: int) -> None:
        if output in self.feeds:
            self.version, self._trouble = version, ""
            try:
                getattr(self, self.feeds[output])(stamp, value)
            except Exception as error:  # a user's node may send anything
                self._trouble = repr(error)

    def draw(self, after: int, wish: Wish) -> Drawn | None:
        """None until it has something to show. The browser has seen the version `after`."""
        try:
            drawn = self._draw(after, wish)
        except Exception as error:
            self._trouble = repr(error)
        if self._trouble:
            drawn = {"kind": "text", "caption": "cannot be shown", "text": self._trouble}
        return drawn and {"title": self.title, **drawn}

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        raise NotImplementedError
