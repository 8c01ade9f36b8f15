"""Ready-made graphs and the `ranvier` command."""
