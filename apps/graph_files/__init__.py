"""Graphs written in TOML."""

from .reader import read_graph

__all__ = ["read_graph"]
