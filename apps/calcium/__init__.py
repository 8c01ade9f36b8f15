"""The calcium graph, and the commands that run it."""

from .graph import CalciumBranch, add_calcium

__all__ = ["CalciumBranch", "add_calcium"]
