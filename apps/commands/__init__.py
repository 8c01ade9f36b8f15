"""One module for each `ranvier` command that belongs to no field."""
