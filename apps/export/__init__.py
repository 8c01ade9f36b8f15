"""A run's results as CSV and NWB."""
