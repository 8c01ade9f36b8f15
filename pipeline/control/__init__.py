"""What runs in the launching process: the run, its processes, restarts and shutdown."""
