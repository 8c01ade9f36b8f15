"""Showing games and their learners in the live view."""
