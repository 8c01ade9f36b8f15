"""Algorithms and their nodes, one subpackage for each field."""
