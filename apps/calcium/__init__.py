"""The calcium analysis as a ready-made part of a graph."""

from .graph import Calcium, CalciumBranch, add_calcium
from .stopwatch import AfterStartup as AfterStartup
from .stopwatch import Stopwatch as Stopwatch

# Names that are not in `__all__` are here because recordings store them under this package.
__all__ = ["Calcium", "CalciumBranch", "add_calcium"]
