"""What runs inside one process: edges, node runners and their scheduler. Not public."""
