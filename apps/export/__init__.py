"""A finished run as CSV and NWB, and the base class by which a payload type joins in."""

from .experiment import Experiment
from .tables import Export

__all__ = ["Experiment", "Export"]
