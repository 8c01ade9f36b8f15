"""What the fields share of Torch: devices and saved state."""
