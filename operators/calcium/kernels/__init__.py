"""The compiled loops of the calcium analysis."""
