"""Writing point clouds and what was found in them."""
