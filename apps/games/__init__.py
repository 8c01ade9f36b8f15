"""The graphs behind `ranvier atari` and `ranvier play`."""
