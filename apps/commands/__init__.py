"""One module for each `ranvier` command."""
