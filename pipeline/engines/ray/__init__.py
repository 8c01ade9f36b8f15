"""The engine that puts each process of a graph into a Ray actor."""
