"""Edges between processes on one host: a shared-memory ring, and a socket for headers."""
