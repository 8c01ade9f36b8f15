"""Frames and other messages from a ZeroMQ socket."""
