"""Finding the rows and frames that a stimulus has lit, or that a gate or shutter has darkened."""
