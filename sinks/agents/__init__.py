"""Showing teams of agents in the live view."""
