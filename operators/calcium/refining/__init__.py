"""A second look at a finished movie, with the final footprints of its live run."""
