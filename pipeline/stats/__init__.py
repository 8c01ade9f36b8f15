"""Counts, histograms and their stored form."""
