"""What all commands share: the terminal, signals, the results folder and the summary."""
