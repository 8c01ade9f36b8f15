"""Edges between processes: a shared-memory ring and a socket on one host, ZeroMQ between hosts."""
