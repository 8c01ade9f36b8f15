"""Online NMF: finding cells, and demixing their traces."""
