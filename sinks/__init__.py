"""Where streams end: files and actuators."""
