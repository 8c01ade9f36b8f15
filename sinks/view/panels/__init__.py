"""Panels keep what they need of their streams, and give it in a form that the page draws."""
