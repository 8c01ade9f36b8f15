"""Motion correction."""
