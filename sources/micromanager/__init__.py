"""A camera that Micro-Manager drives."""
