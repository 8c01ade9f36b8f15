"""Teams of gated agents in graphs. Needs the `agents` extra."""

from .graph import add_team

__all__ = ["add_team"]
