"""One HTML file about a finished run, and the base class by which a payload type joins in."""

from .document import Document, ReportSection

__all__ = ["Document", "ReportSection"]
