"""Label images, tables and overlays of segmented frames."""
