"""A microscope that needs no hardware."""
