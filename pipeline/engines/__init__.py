"""Where workers run: on Ray actors, or on a thread of the caller. Not public."""
