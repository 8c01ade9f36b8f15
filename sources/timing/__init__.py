"""Working out when data was taken."""
