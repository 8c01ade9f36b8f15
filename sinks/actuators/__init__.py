"""Nodes that act on the world, all behind one set of safeguards."""
