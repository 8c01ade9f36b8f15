"""What every panel does."""

from typing import Any, NamedTuple

from ranvier.pipeline import Stamp

Drawn = dict[str, Any]
"""Has a `kind`, which names the widget that shows it."""


class Wish(NamedTuple):
    """What a browser wants of a panel that it has drawn before."""

    cells: tuple[int, ...] = ()
    """Those to show first."""
    page: int = 0
    """Of the other cells."""
    seen: int = 0
    """The version that it drew."""
    is_in_sight: bool = True


class Panel:
    """`feeds` names, for each output, the method that takes its stamps and values."""

    is_moving = False
    """Whether it is drawn as often as the browser can, as a picture is."""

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

    def outlasts_its_run(self) -> bool:
        return False

    def draw(self, after: int, wish: Wish) -> Drawn | None:
        """None until it has something to show. The browser has seen the version `after`."""
        try:
            drawn = self._draw(after, wish)
        except Exception as error:
            self._trouble = repr(error)
        if self._trouble:
            drawn = {"kind": "text", "caption": "cannot be shown", "text": self._trouble}
        return drawn and {"title": self.title, "version": self.version, **drawn}

    def _draw(self, after: int, wish: Wish) -> Drawn | None:
        raise NotImplementedError
