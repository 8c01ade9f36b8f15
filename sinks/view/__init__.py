"""The live view of a run. The launcher feeds it, and a process of its own serves the page."""
