"""Calcium results on disk."""
