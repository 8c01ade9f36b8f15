"""The calcium analysis as a ready-made branch of a graph."""

from .graph import CalciumBranch, add_calcium

__all__ = ["CalciumBranch", "add_calcium"]
