"""What the tissue looks like: its cell bodies, and their size."""
