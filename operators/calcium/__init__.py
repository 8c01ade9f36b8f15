"""Calcium imaging."""
