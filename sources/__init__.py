"""Where streams begin: recordings and microscopes."""
