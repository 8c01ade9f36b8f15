"""The messages that sources, operators and sinks share, in a module for each field."""
