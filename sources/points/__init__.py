"""Point clouds from files, bags and a live Velodyne. Most need the `points` extra."""
